// The column that a slab's weight has in its matrix, if each byte of codes has `planes` neighbouring weights.
// Inputs are put in the same order, so that no code has to cross to another lane.
FUNCTION uint column_of(uint slab, uint weight, uint planes) {
    return slab / planes * 16 * planes + weight * planes + slab % planes;
}
