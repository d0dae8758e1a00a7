//! Replays a step as one graph, since launching its hundreds of kernels can take as long as running them.
//!
//! A graph serves every step with the same kernels in the same order. Only the launches that have changed, such
//! as attention's as the context grows, are set again.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys;

use super::context::{Context, Owned, call};
use super::launch::Launch;
use crate::activity::DeviceStatus;
use crate::executor::Outcome;

/// For decode and verification at several sizes, with and without commits, and their drafts.
const MOST_GRAPHS: usize = 32;
/// Building a graph costs several steps' launches, so a list must come this often lately to displace another.
const SIGHTINGS_TO_DISPLACE: usize = 16;
const MOST_SEEN: usize = 256;

#[derive(Default)]
pub struct Graphs {
    /// The most recently used first.
    built: VecDeque<Graph>,
    /// A digest of each of the latest lists of kernels that ran without a graph.
    seen: VecDeque<u64>,
}

struct Graph {
    executable: Owned<sys::CUgraphExec>,
    /// An executable's nodes are named by those of the graph that it came from.
    _graph: Owned<sys::CUgraph>,
    nodes: Vec<Node>,
}

struct Node {
    raw: sys::CUgraphNode,
    launch: Launch,
}

// SAFETY: a node belongs to its graph, and not to a thread.
unsafe impl Send for Node {}

impl Graphs {
    /// Says whether it started the launches.
    pub fn start(
        &mut self,
        context: &Arc<Context>,
        launches: &[Launch],
        stream: sys::CUstream,
        status: &DeviceStatus,
    ) -> Outcome<bool> {
        let functions = || launches.iter().map(|launch| launch.function);
        let is_alike = |graph: &Graph| graph.nodes.iter().map(|node| node.launch.function).eq(functions());
        let mut graph = match self.built.iter().position(is_alike).and_then(|index| self.built.remove(index))
        {
            Some(graph) => graph,
            None if self.deserves_graph(functions()) => {
                self.built.truncate(MOST_GRAPHS - 1);
                // Without the memory for a graph, the kernels can still be launched.
                let Ok(graph) = Graph::build(context, launches) else { return Ok(false) };
                status.activity().graphs_built += 1;
                graph
            }
            None => return Ok(false),
        };
        graph.update(launches)?;
        // SAFETY: its launches are now exactly these, which are as safe as in `Launch::start`.
        call(unsafe { sys::cuGraphLaunch(graph.executable.raw, stream) })?;
        status.activity().graph_launches += 1;
        self.built.push_front(graph);
        Ok(true)
    }

    /// Counts a sighting of this list of kernels. While there is room for another graph, the second sighting
    /// earns one.
    fn deserves_graph(&mut self, functions: impl Iterator<Item = usize>) -> bool {
        let mut hasher = DefaultHasher::new();
        functions.for_each(|function| function.hash(&mut hasher));
        let digest = hasher.finish();
        self.seen.truncate(MOST_SEEN - 1);
        self.seen.push_front(digest);
        let needed = if self.built.len() < MOST_GRAPHS { 2 } else { SIGHTINGS_TO_DISPLACE };
        let deserves = self.seen.iter().filter(|&&other| other == digest).count() >= needed;
        self.seen.retain(|&other| !deserves || other != digest);
        deserves
    }
}

impl Graph {
    /// Each node waits for the one before it.
    fn build(context: &Arc<Context>, launches: &[Launch]) -> Outcome<Self> {
        // SAFETY: these calls are a pair.
        let graph = unsafe { Owned::new(context, |raw| sys::cuGraphCreate(raw, 0), sys::cuGraphDestroy) }?;
        let mut nodes = Vec::<Node>::with_capacity(launches.len());
        for launch in launches {
            let (mut raw, before) = (null_mut(), nodes.last().map(|node| node.raw));
            let after = before.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
            // SAFETY: the dependency is this graph's, and the driver copies the arguments.
            call(launch.describe(|node| unsafe {
                sys::cuGraphAddKernelNode_v2(&mut raw, graph.raw, after, before.iter().len(), node)
            }))?;
            nodes.push(Node { raw, launch: launch.clone() });
        }
        // SAFETY: these calls are a pair.
        let executable = unsafe {
            Owned::new(
                context,
                |raw| sys::cuGraphInstantiateWithFlags(raw, graph.raw, 0),
                sys::cuGraphExecDestroy,
            )
        }?;
        Ok(Self { executable, _graph: graph, nodes })
    }

    fn update(&mut self, launches: &[Launch]) -> Outcome<()> {
        for (node, launch) in
            self.nodes.iter_mut().zip(launches).filter(|(node, launch)| node.launch != **launch)
        {
            // SAFETY: the node is still in the executable's own graph, and keeps its function.
            call(launch.describe(|wanted| unsafe {
                sys::cuGraphExecKernelNodeSetParams_v2(self.executable.raw, node.raw, wanted)
            }))?;
            node.launch.clone_from(launch);
        }
        Ok(())
    }
}
