//! Our side of each case. `scripts/jax_cases/families` has JAX's side, in the same order.

use crate::case::{Case, cases, check};

macro_rules! families {
    ($($name:ident $title:literal,)*) => {
        $(
            #[test]
            fn $name() {
                check(&families!(@cases $name));
            }
        )*

        /// Each family's heading and cases.
        pub fn all() -> Vec<(&'static str, Vec<Case>)> {
            vec![$(($title, families!(@cases $name)),)*]
        }
    };
    (@cases $name:ident) => {
        cases($name::ops(), include_str!(concat!("../expected/", stringify!($name), ".txt")))
    };
}

mod arranging;
mod binary;
mod collectives;
mod complex;
mod control;
mod equations;
mod formulas;
mod fourier;
mod indexing;
mod layout;
mod linalg;
mod nn;
mod ordering;
mod products;
mod random;
mod reductions;
mod special;
mod statistics;
mod types;
mod unary;

families! {
    unary "Functions of one tensor",
    binary "Operators and functions of several tensors",
    formulas "Powers, and functions built from others",
    types "Types and new tensors",
    layout "Shapes",
    arranging "Padding, splitting and matrices",
    indexing "Indexing",
    reductions "Reductions",
    ordering "Sorting and running sums",
    products "Products",
    nn "Neural networks",
    random "Random numbers",
    complex "Complex numbers",
    linalg "Linear algebra",
    fourier "Fourier transforms",
    special "Special functions and densities",
    statistics "Statistics and grids",
    equations "Equations and trees",
    control "Control flow and custom derivatives",
    collectives "Collectives",
}
