// Merges the slices' lists, a thread for each. An answer is the logarithm of the total weight, and then
// the token, logit and raw logit of each of the best. Where there are too few, the token is NONE.

@group(0) @binding(2) var<storage, read> lists: array<vec2<u32>>;
@group(0) @binding(3) var<storage, read_write> answers: array<u32>;

fn run(group: vec3<u32>) {
    let search = find_search(group.y);
    let has_slice = thread * SLICE < p.vocabulary;
    var next = search.lists + thread * (search.keep + 1u);
    var summary = vec2(0u);
    if has_slice {
        summary = lists[next + search.keep];
    }
    summary = total_of_all(summary.x, bitcast<f32>(summary.y));
    if thread == 0u {
        answers[search.answer] = bitcast<u32>(from_sortable(summary.x) + log(bitcast<f32>(summary.y)));
    }

    for (var rank = 0u; rank < search.keep; rank++) {
        var own = vec2(0u, NONE);
        if has_slice {
            own = lists[next];
        }
        let best = best_of_all(own);
        next += u32(own.y == best.y);
        if thread == 0u {
            let at = search.answer + 1u + 3u * rank;
            answers[at] = best.y;
            answers[at + 1u] = bitcast<u32>(from_sortable(best.x));
            answers[at + 2u] = logits[search.row * p.stride + min(best.y, p.vocabulary - 1u)];
        }
    }
}
