// Looks up the rows that lie in one piece of a matrix, a thread for each chunk.

struct Params { chunks: u32, panel_quads: u32, first_row: u32, rows: u32, tokens: u32, has_factors: u32 }

var<immediate> p: Params;
@group(0) @binding(3) var<storage, read> table: array<u32>;
@group(0) @binding(4) var<storage, read_write> out: array<vec4<f32>>;

fn run(group: vec3<u32>) {
    load_codebook();
    let row = table[p.tokens + group.y] - p.first_row;
    let index = group.x * THREADS + thread;
    if row < p.rows && index < p.chunks {
        let chunk = load_chunk(false, row / PANEL, row % PANEL, index);
        let factor = select(1.0, row_factor(false, row / PANEL, row % PANEL), p.has_factors == 1u);
        for (var i = 0u; i < 8u; i++) {
            out[(group.y * p.chunks + index) * 8u + i] = exact_four(chunk, i) * factor;
        }
    }
}
