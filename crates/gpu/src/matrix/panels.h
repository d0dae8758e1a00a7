// Finds the parts of a row in the panels that layout.rs describes.
//
// A step is 256 weights of a row. Four lanes share it: of each chunk's two slabs, a lane has the four weights
// that `column_of` gives for its quarter.

#define STEP_CHUNKS 8u
#define STEP_BLOCKS (STEP_CHUNKS / BLOCK_CHUNKS)

// `row` counts within the panel.
struct Row {
    DEVICE const uint4* panel;
    uint row, quarter, blocks;
};

FUNCTION Row row_in(DEVICE const uint4* panel, uint row, uint quarter, uint chunks) {
    return Row{panel, row, quarter, chunks / BLOCK_CHUNKS};
}
FUNCTION uint4 quad_of(Row row, uint quad) { return row.panel[quad * PANEL + row.row]; }
FUNCTION float row_factor(Row row, uint panel_quads) {
    return ((DEVICE const float*)(row.panel + panel_quads - 2))[row.row];
}
