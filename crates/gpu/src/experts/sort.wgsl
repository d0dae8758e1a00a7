// Sorts the choices by expert, into jobs of up to ROWS. It is one workgroup. The order within an expert
// varies from run to run, and changes no result.

struct Params { choices: u32, jobs: u32 }

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read_write> routes: array<Route>;

var<workgroup> counts: array<atomic<u32>, EXPERTS>;
var<workgroup> next_places: array<atomic<u32>, EXPERTS>;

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
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        var first = 0u;
        var job = 0u;
        for (var earlier = 0u; earlier < expert; earlier++) {
            let count = atomicLoad(&counts[earlier]);
            first += count;
            job += (count + ROWS - 1u) / ROWS;
        }
        atomicStore(&next_places[expert], first);
        let count = atomicLoad(&counts[expert]);
        for (var done = 0u; done < count; done += ROWS) {
            routes[job + done / ROWS].job = Job(expert, first + done, min(ROWS, count - done));
        }
    }
    workgroupBarrier();
    for (var choice = thread; choice < p.choices; choice += THREADS) {
        routes[atomicAdd(&next_places[routes[choice].expert], 1u)].sorted = choice;
    }
}
