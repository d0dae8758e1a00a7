// Sorts the choices by expert, into jobs of up to `job_rows`. It is one workgroup. The order within an expert
// varies from run to run, and changes no result.

struct Params { choices: u32, jobs: u32, job_rows: u32 }

// A thread places this many consecutive experts.
const OWN = (EXPERTS + THREADS - 1u) / THREADS;
const TEAM = 16u;

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read_write> routes: array<Route>;

var<workgroup> counts: array<atomic<u32>, EXPERTS>;
var<workgroup> next_places: array<atomic<u32>, EXPERTS>;
// The choices and the jobs of each thread's experts, and of each team's.
var<workgroup> of_threads: array<vec2<u32>, THREADS>;
var<workgroup> of_teams: array<vec2<u32>, THREADS / TEAM>;

fn size_of(expert: u32) -> vec2<u32> {
    let count = atomicLoad(&counts[expert]);
    return vec2(count, (count + p.job_rows - 1u) / p.job_rows);
}

// The sum of `own` over the threads before this one.
fn earlier(own: vec2<u32>) -> vec2<u32> {
    of_threads[thread] = own;
    workgroupBarrier();
    var sum = vec2(0u);
    for (var other = thread / TEAM * TEAM; other < thread; other++) {
        sum += of_threads[other];
    }
    if thread % TEAM == TEAM - 1u {
        of_teams[thread / TEAM] = sum + own;
    }
    workgroupBarrier();
    for (var team = 0u; team < thread / TEAM; team++) {
        sum += of_teams[team];
    }
    return sum;
}

fn run(group: vec3<u32>) {
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        atomicStore(&counts[expert], 0u);
    }
    for (var job = thread; job < p.jobs; job += THREADS) {
        routes[job].job.count = 0u;
    }
    storageBarrier();
    workgroupBarrier();
    for (var choice = thread; choice < p.choices; choice += THREADS) {
        atomicAdd(&counts[routes[choice].expert], 1u);
    }
    workgroupBarrier();
    let end = min((thread + 1u) * OWN, EXPERTS);
    var own = vec2(0u);
    for (var expert = thread * OWN; expert < end; expert++) {
        own += size_of(expert);
    }
    var first = earlier(own);
    for (var expert = thread * OWN; expert < end; expert++) {
        let size = size_of(expert);
        atomicStore(&next_places[expert], first.x);
        for (var job = 0u; job < size.y; job++) {
            let done = job * p.job_rows;
            routes[first.y + job].job = Job(expert, first.x + done, min(p.job_rows, size.x - done));
        }
        first += size;
    }
    workgroupBarrier();
    for (var choice = thread; choice < p.choices; choice += THREADS) {
        routes[atomicAdd(&next_places[routes[choice].expert], 1u)].sorted = choice;
    }
}
