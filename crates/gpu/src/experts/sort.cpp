// Sorts the choices by expert, into jobs of up to `job_rows`. It is one workgroup. The order within an expert
// varies from run to run, and changes no result.

struct Params {
    uint experts, used, choices, jobs, job_rows;
};
#define BINDINGS(READ, WRITE) WRITE(1, Route, routes)
struct Buffers {
    FIELDS
};

struct Shared {
    uint counts[MOST_EXPERTS], next_places[MOST_EXPERTS];
    // The choices and the jobs of each thread's experts.
    uint2 of_threads[THREADS];
};

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    for (uint expert = tid; expert < p.experts; expert += THREADS) { shared.counts[expert] = 0; }
    barrier();
    for (uint choice = tid; choice < p.choices; choice += THREADS) {
        atomic_add(&shared.counts[b.routes[choice].expert], 1);
    }
    barrier();
    uint each = divide_up(p.experts, THREADS), end = min((tid + 1) * each, p.experts), choices = 0, jobs = 0;
    for (uint expert = tid * each; expert < end; expert++) {
        choices += shared.counts[expert];
        jobs += divide_up(shared.counts[expert], p.job_rows);
    }
    shared.of_threads[tid] = make_uint2(choices, jobs);
    barrier();

    uint place = 0, job = 0, all_jobs = 0;
    for (uint other = 0; other < THREADS; other++) {
        uint2 theirs = shared.of_threads[other];
        if (other < tid) {
            place += theirs.x;
            job += theirs.y;
        }
        all_jobs += theirs.y;
    }
    for (uint expert = tid * each; expert < end; expert++) {
        uint count = shared.counts[expert];
        shared.next_places[expert] = place;
        for (uint done = 0; done < count; done += p.job_rows) {
            set_job(b.routes[job++], expert, place + done, min(p.job_rows, count - done));
        }
        place += count;
    }
    for (uint spare = all_jobs + tid; spare < p.jobs; spare += THREADS) { b.routes[spare].job_count = 0; }
    barrier();
    for (uint choice = tid; choice < p.choices; choice += THREADS) {
        b.routes[atomic_add(&shared.next_places[b.routes[choice].expert], 1)].sorted = choice;
    }
}
