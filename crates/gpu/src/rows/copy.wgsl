// Copies rows: all of them in order, or the pairs of rows that the table lists from `moves`.

struct Params { width: u32, source_stride: u32, first_column: u32, out_stride: u32, moves: u32 }

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> table: array<u32>;
@group(0) @binding(1) var<storage, read> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> out: array<u32>;

fn run(group: vec3<u32>) {
    let column = group.x * THREADS + thread;
    var rows = group.yy;
    if p.moves != NONE {
        rows = vec2(table[p.moves + 2u * group.y], table[p.moves + 2u * group.y + 1u]);
    }
    if column < p.width {
        out[rows.y * p.out_stride + p.first_column + column] = source[rows.x * p.source_stride + column];
    }
}
