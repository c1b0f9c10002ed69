//! A model once it is linked: every value has a number, and every node an op of the table.

use crate::file::Plain;
use crate::ops::Op;
use std::sync::Arc;

/// A value's number, which is unique among all of a model's graphs.
pub type Id = usize;

pub struct Graph {
    pub inputs: Vec<Id>,
    /// Each comes after those whose outputs it uses.
    pub nodes: Vec<Node>,
    pub outputs: Vec<Id>,
}

pub struct Node {
    /// What errors and reports call it.
    pub name: Arc<str>,
    pub op: &'static Op,
    /// The version of its op's domain.
    pub opset: i64,
    /// `None` stands for one that is left out.
    pub inputs: Vec<Option<Id>>,
    pub outputs: Vec<Option<Id>>,
    pub attributes: Vec<(&'static str, Attribute)>,
}

pub enum Attribute {
    Plain(Plain),
    /// The value that holds it.
    Tensor(Id),
    Graph(Graph),
}

impl Node {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        let (_, attribute) = self.attributes.iter().find(|(known, _)| *known == name)?;
        Some(attribute)
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().filter_map(|(_, value)| match value {
            Attribute::Graph(graph) => Some(graph),
            _ => None,
        })
    }
}

impl Graph {
    /// Its nodes, and those of its subgraphs at any depth.
    pub fn all_nodes(&self) -> Vec<&Node> {
        let mut nodes = Vec::new();
        for node in &self.nodes {
            nodes.extend(node.subgraphs().flat_map(Graph::all_nodes));
            nodes.push(node);
        }
        nodes
    }
}
