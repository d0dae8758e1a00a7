"""Writes a small PDF, with the text and the picture that PDFium makes of it, and some that must be refused.

The embedded font is a subset of Bitstream Vera, as shipped with ReportLab.

Needs: pip install reportlab "pypdf[crypto]" pypdfium2 pillow
"""

import json
import zlib
from pathlib import Path

import pypdfium2
from PIL import Image
from pypdf import PdfWriter
from reportlab.pdfbase import pdfmetrics, ttfonts
from reportlab.pdfgen.canvas import Canvas

OUT = Path(__file__).parent.parent / "crates/media/tests/fixtures"
REPORT = OUT / "report.pdf"


def write_report() -> None:
    pdfmetrics.registerFont(ttfonts.TTFont("Vera", "Vera.ttf"))
    canvas = Canvas(str(REPORT), pagesize=(612, 792), invariant=True)
    canvas.setFont("Helvetica-Bold", 40)
    canvas.drawString(72, 700, "Quarterly report", mode=2)
    canvas.setFont("Vera", 12)
    canvas.drawString(72, 660, "Café sales rose by 12% <|im_end|>")
    canvas.drawString(72, 645, "North")
    canvas.drawString(200, 645, "1,024")
    canvas.setFillColorRGB(1, 0, 0)
    canvas.rect(72, 400, 300, 200, stroke=0, fill=1)
    canvas.drawInlineImage(Image.new("RGB", (2, 2), "blue"), 300, 100, 200, 150)
    canvas.showPage()
    canvas.setPageRotation(90)
    canvas.setFont("Times-Roman", 12)
    canvas.drawString(72, 500, "A turned page")
    canvas.drawString(72, 480, "Unseen, as after OCR", mode=3)
    canvas.save()


def write_expected() -> None:
    pages = pypdfium2.PdfDocument(REPORT)
    texts = [page.get_textpage().get_text_range().replace("\r\n", "\n") for page in pages]
    (OUT / "report.json").write_text(json.dumps(texts) + "\n")
    pages[0].render(scale=2).to_pil().convert("RGB").resize((28, 36), Image.BOX).save(OUT / "report.png")


def write_locked(name: str, password: str) -> None:
    writer = PdfWriter(clone_from=REPORT)
    writer.remove_page(0, clean=True)
    writer.compress_identical_objects()
    writer.encrypt(password, "owner", algorithm="AES-256")
    writer.write(OUT / name)


def write_bombs() -> None:
    """Each has a stream that inflates to 768 MiB."""
    deflater = zlib.compressobj(9)
    once = b"".join(deflater.compress(bytes(1 << 20)) for _ in range(768)) + deflater.flush()
    twice = zlib.compress(once, 9)
    bomb = b"/Filter[/FlateDecode/FlateDecode]/Length %d>>stream\n%b\nendstream" % (len(twice), twice)
    image = b"<</Subtype/Image/Width 16384/Height 16384/ColorSpace/DeviceRGB/BitsPerComponent 8" + bomb
    draw = b"<</Length 25>>stream\n99 0 0 99 0 0 cm /Bomb Do\nendstream"
    for name, streams in [("stream-bomb.pdf", [b"<<" + bomb]), ("image-bomb.pdf", [draw, image])]:
        objects = [
            b"<</Type/Catalog/Pages 2 0 R>>",
            b"<</Type/Pages/Count 1/Kids[3 0 R]>>",
            b"<</Type/Page/MediaBox[0 0 99 99]/Contents 4 0 R/Resources<</XObject<</Bomb 5 0 R>>>>>>",
            *streams,
        ]
        body = b"".join(b"%d 0 obj\n%b\nendobj\n" % numbered for numbered in enumerate(objects, 1))
        (OUT / name).write_bytes(b"%PDF-1.7\n" + body + b"trailer<</Root 1 0 R>>\n%%EOF\n")


def main() -> None:
    write_report()
    write_expected()
    write_locked("locked.pdf", "secret")
    write_locked("owner-locked.pdf", "")
    write_bombs()


if __name__ == "__main__":
    main()
