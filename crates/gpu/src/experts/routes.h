// As in routes.wgsl.
struct Job {
    uint expert, first, count;
};
struct Route {
    uint expert;
    float weight;
    uint sorted, job_expert, job_first, job_count;
};

FUNCTION void set_job(DEVICE Route& route, uint expert, uint first, uint count) {
    route.job_expert = expert;
    route.job_first = first;
    route.job_count = count;
}
