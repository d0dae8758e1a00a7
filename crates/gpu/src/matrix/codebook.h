// Scattered reads of a codebook are cheaper from shared memory.
struct Codebook {
    uint words[CODEBOOK_WORDS + 1];
};

FUNCTION void load_codebook(SHARED Codebook& near, DEVICE const uint* codebook, uint tid) {
#if CODEBOOK_WORDS > 0
    for (uint i = tid; i < CODEBOOK_WORDS; i += THREADS) { near.words[i] = codebook[i]; }
    barrier();
#endif
}
