//! What passes between the server and its worker: a job and a file one way, frames the other.

use std::io::{self, BufRead, Read, Write};

use crate::scale::Scale;

/// Comes before the first frame, so that whatever the program prints as it starts can be skipped.
pub const START_MARKER: u8 = 0;
/// How Rust's message starts when an allocation fails.
pub const OUT_OF_MEMORY: &str = "memory allocation of";

#[derive(Clone, Copy)]
pub struct DecodeJob {
    pub task: DecodeTask,
    pub scale: Scale,
}

#[derive(Clone, Copy)]
pub enum DecodeTask {
    Image,
    /// Of at most `room` pages.
    Pdf {
        room: usize,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frame {
    Piece,
    /// Holds the reason, and is the last.
    Refusal,
    End,
}

impl DecodeJob {
    pub fn write(self, file: &[u8], to: &mut impl Write) -> io::Result<()> {
        let task = match self.task {
            DecodeTask::Image => 0,
            DecodeTask::Pdf { room } => 1 + room,
        };
        write([task, self.scale.token_edge, self.scale.max_pixels, file.len()], file, to)
    }

    pub fn read(from: &mut impl BufRead) -> io::Result<(Self, Vec<u8>)> {
        let task = number(from)?.checked_sub(1).map_or(DecodeTask::Image, |room| DecodeTask::Pdf { room });
        let scale = Scale { token_edge: number(from)?, max_pixels: number(from)? };
        Ok((Self { task, scale }, bytes(from, usize::MAX)?))
    }
}

impl Frame {
    pub fn write(self, content: &[u8], to: &mut impl Write) -> io::Result<()> {
        write([self as usize, content.len()], content, to)
    }

    /// A piece of more than `room` bytes is `FileTooLarge`.
    pub fn read(from: &mut impl Read, room: usize) -> io::Result<(Self, Vec<u8>)> {
        const LONGEST_REASON: usize = 1 << 16;
        let frame =
            *[Self::Piece, Self::Refusal, Self::End].get(number(from)?).ok_or(io::ErrorKind::InvalidData)?;
        Ok((frame, bytes(from, if frame == Self::Piece { room } else { LONGEST_REASON })?))
    }
}

fn write<const N: usize>(numbers: [usize; N], bytes: &[u8], to: &mut impl Write) -> io::Result<()> {
    to.write_all(numbers.map(usize::to_ne_bytes).as_flattened())?;
    to.write_all(bytes)?;
    to.flush()
}

fn number(from: &mut impl Read) -> io::Result<usize> {
    let mut bytes = [0; size_of::<usize>()];
    from.read_exact(&mut bytes)?;
    Ok(usize::from_ne_bytes(bytes))
}

fn bytes(from: &mut impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let length = Some(number(from)?).filter(|&length| length <= limit).ok_or(io::ErrorKind::FileTooLarge)?;
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes)?;
    Ok(bytes)
}
