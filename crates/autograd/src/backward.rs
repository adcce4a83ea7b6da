//! The backward pass, from the latest op to the earliest. It does not recurse.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::graph::{Flow, GraphFreed, Node, NodeId, Outcome, Step, Value};

/// Gradients, by their nodes.
pub type Totals<V> = BTreeMap<NodeId, V>;

/// The part of a graph through which one result depends on the wanted nodes. The rest is neither
/// run nor freed.
pub struct Backward<V: Value> {
    /// The root, if there are any, is the last.
    route: BTreeMap<NodeId, Stop<V>>,
}

struct Stop<V: Value> {
    node: Arc<Node<V>>,
    is_wanted: bool,
    /// Whether one of its inputs is on the route.
    leads_on: bool,
}

impl<V: Value> Backward<V> {
    /// Finds the route. No wanted node is earlier than `earliest`.
    pub fn new(
        root: &Arc<Node<V>>,
        earliest: NodeId,
        is_wanted: &dyn Fn(&Node<V>) -> bool,
    ) -> Result<Self, GraphFreed> {
        let mut reached = BTreeMap::new();
        let mut unvisited = vec![Arc::clone(root)];
        while let Some(node) = unvisited.pop() {
            let Entry::Vacant(place) = reached.entry(node.id) else {
                continue;
            };
            let mut ids = SmallVec::<[NodeId; 3]>::new();
            if !node.is_leaf() && node.id > earliest {
                for input in node
                    .step()
                    .as_ref()
                    .ok_or(GraphFreed)?
                    .inputs
                    .iter()
                    .flatten()
                {
                    ids.push(input.id);
                    unvisited.push(Arc::clone(input));
                }
            }
            place.insert((node, ids));
        }
        let mut route = BTreeMap::new();
        for (id, (node, inputs)) in reached {
            let is_wanted = is_wanted(&node);
            let leads_on = inputs.iter().any(|input| route.contains_key(input));
            if is_wanted || leads_on {
                route.insert(
                    id,
                    Stop {
                        node,
                        is_wanted,
                        leads_on,
                    },
                );
            }
        }
        Ok(Self { route })
    }

    /// Whether it would run the rule of a node that is earlier than `id`.
    pub fn runs_before(&self, id: NodeId) -> bool {
        self.route.range(..id).any(|(_, stop)| stop.leads_on)
    }

    /// Adds to `totals` the gradient of each wanted node, given the root's. Unless it `retains` the
    /// graph, it frees each rule that it runs.
    pub fn run(
        mut self,
        gradient: impl FnOnce() -> Outcome<V, V>,
        totals: &mut Totals<V>,
        retains: bool,
    ) -> Outcome<V> {
        if let Some((&id, root)) = self.route.last_key_value() {
            let total = V::add(totals.remove(&id), gradient()?, &root.node.note)?;
            totals.insert(id, total);
        }
        // Latest first: by then every use of a result has added its part.
        while let Some((id, stop)) = self.route.pop_last() {
            let gradient = match stop {
                Stop {
                    leads_on: false, ..
                } => None,
                Stop {
                    is_wanted: true, ..
                } => totals.get(&id).cloned(),
                _ => totals.remove(&id),
            };
            if let Some(gradient) = gradient {
                self.run_rule(&stop.node, gradient, totals, retains)?;
            }
        }
        Ok(())
    }

    fn run_rule(
        &self,
        node: &Arc<Node<V>>,
        gradient: V,
        totals: &mut Totals<V>,
        retains: bool,
    ) -> Outcome<V> {
        let copy = |step: &Step<V>| Step {
            rule: step.rule.copy(),
            inputs: step.inputs.clone(),
        };
        let step = match retains {
            true => node.step().as_ref().map(copy),
            false => node.step().take(),
        };
        let Step { rule, mut inputs } = step.ok_or(GraphFreed)?;
        for input in &mut inputs {
            input.take_if(|input| !self.route.contains_key(&input.id));
        }
        let mut flow = Flow {
            node,
            inputs,
            totals,
        };
        V::within(&node.note, || rule.run(gradient, &mut flow))
    }
}
