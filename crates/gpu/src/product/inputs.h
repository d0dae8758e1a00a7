// A row of inputs as the products take it, padded with zeros to whole steps of 256 columns:
//
//   halves  [chunk, place]    the row times a power of two that brings it within F16
//   sums    [chunk]           of those halves, in F32, for the types that have mins
//   the reciprocal of that power, in two quads

FUNCTION uint first_sum_quad(uint steps) { return 32 * steps; }
FUNCTION uint reciprocal_quad(uint steps) { return 34 * steps; }
FUNCTION uint input_quads(uint steps) { return 34 * steps + 2; }
