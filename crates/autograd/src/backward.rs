//! The backward pass, from the latest op to the earliest. It does not recurse.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::graph::{Flow, GraphFreed, Node, NodeId, Outcome, Value};

/// Gradients, by their nodes.
pub type Totals<V> = BTreeMap<NodeId, V>;

/// The part of a graph through which one result depends on the wanted nodes. The rest is neither
/// run nor freed.
pub struct Backward<'a, V: Value> {
    /// The root, if there are any, is the last.
    route: BTreeMap<NodeId, Stop<'a, V>>,
}

struct Stop<'a, V: Value> {
    node: &'a Arc<Node<V>>,
    is_wanted: bool,
    /// Whether one of its inputs is on the route.
    leads_on: bool,
}

impl<'a, V: Value> Backward<'a, V> {
    /// Finds the route. No wanted node is earlier than `earliest`.
    pub fn new(
        root: &'a Arc<Node<V>>,
        earliest: NodeId,
        is_wanted: &dyn Fn(&Node<V>) -> bool,
    ) -> Result<Self, GraphFreed> {
        let (mut reached, mut unvisited) = (BTreeMap::new(), vec![root]);
        while let Some(node) = unvisited.pop() {
            if node.id >= earliest && reached.insert(node.id, node).is_none() {
                unvisited.extend(node.inputs.iter().flatten());
            }
        }
        let mut route = BTreeMap::new();
        for (id, node) in reached {
            let is_wanted = is_wanted(node);
            let leads_on = node
                .inputs
                .iter()
                .flatten()
                .any(|input| route.contains_key(&input.id));
            if leads_on && node.rule().is_none() {
                return Err(GraphFreed);
            }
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

    /// Whether this node is on the route.
    pub fn reaches(&self, id: NodeId) -> bool {
        self.route.contains_key(&id)
    }

    /// Whether it would run the rule of a node that is earlier than `id`.
    pub fn runs_before(&self, id: NodeId) -> bool {
        self.route.range(..id).any(|(_, stop)| stop.leads_on)
    }

    /// Adds to `totals` the gradient of each wanted node, given the root's. Unless it `retains` the
    /// graph, it frees each rule on the route.
    pub fn run(
        self,
        gradient: impl FnOnce() -> Outcome<V, V>,
        totals: &mut Totals<V>,
        retains: bool,
    ) -> Outcome<V> {
        if let Some((&id, root)) = self.route.last_key_value() {
            let total = V::add(totals.remove(&id), gradient()?, &root.node.note)?;
            totals.insert(id, total);
        }
        // Latest first: by then every use of a result has added its part.
        for Stop {
            node, is_wanted, ..
        } in self.route.values().rev().filter(|stop| stop.leads_on)
        {
            let rule = match retains {
                true => node.rule().as_ref().map(|rule| rule.copy()),
                false => node.rule().take(),
            };
            let gradient = match is_wanted {
                true => totals.get(&node.id).cloned(),
                false => totals.remove(&node.id),
            };
            if let Some(gradient) = gradient {
                let inputs = node
                    .inputs
                    .iter()
                    .map(|input| input.as_deref().filter(|input| self.reaches(input.id)));
                let (rule, inputs) = (rule.ok_or(GraphFreed)?, inputs.collect());
                V::within(&node.note, || {
                    rule.run(
                        gradient,
                        &mut Flow {
                            node,
                            inputs,
                            totals,
                        },
                    )
                })?;
            }
        }
        Ok(())
    }
}
