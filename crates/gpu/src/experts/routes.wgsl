// A choice is one of a row's experts, numbered `row · used + rank`. A job is a run of choices, in sorted
// order, that meet the same expert. There are never more jobs than choices, so one array holds all three.
struct Job { expert: u32, first: u32, count: u32 }
struct Route { expert: u32, weight: f32, sorted: u32, job: Job }
