//! A softmax that is corrected as each block of keys comes.

use super::BLIND;
use super::blocks::{Line, QUERIES};
use crate::functions::{bounded_exp, larger};

/// What a block of queries has seen so far.
pub struct Softmax {
    /// Each query's largest score.
    pub most: Line,
    /// Its sum of powers, each over that of the largest. It is 0 if the query has seen no key.
    pub total: Line,
}

impl Softmax {
    #[inline(always)]
    pub fn new() -> Softmax {
        Softmax {
            most: [BLIND; QUERIES],
            total: [0.0; QUERIES],
        }
    }

    /// Turns more scores into their powers. Gives the factor by which the earlier powers have
    /// shrunk.
    #[inline(always)]
    pub fn add(&mut self, scores: &mut [Line]) -> Line {
        let mut most = self.most;
        let mut fade = self.most;
        for line in &*scores {
            for lane in 0..QUERIES {
                most[lane] = larger(most[lane], line[lane]);
            }
        }
        let mut added = [0.0; QUERIES];
        for line in scores {
            for lane in 0..QUERIES {
                line[lane] = bounded_exp(line[lane] - most[lane]);
                added[lane] += line[lane];
            }
        }
        for lane in 0..QUERIES {
            fade[lane] = bounded_exp(fade[lane] - most[lane]);
            self.total[lane] = self.total[lane] * fade[lane] + added[lane];
        }
        self.most = most;
        fade
    }
}
