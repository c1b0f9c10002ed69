//! Single steps of recurrent networks, to run under `scan`. Both have PyTorch's form.

use traxel_tracer::nn::sigmoid;
use traxel_tracer::random::{self, Key};
use traxel_tracer::{Tensor, Tree, layer};

use crate::Dense;

macro_rules! cell {
    ($(#[$doc:meta])* $cell:ident, $gates:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Tree)]
        #[tree(crate = traxel_tracer)]
        #[non_exhaustive]
        pub struct $cell {
            /// From the input to the gates, side by side.
            pub input: Dense,
            /// The same from the hidden state.
            pub hidden: Dense,
        }

        impl $cell {
            /// A unit that takes `inputs` features, and keeps `hidden`.
            #[track_caller]
            pub fn new(key: &Key, inputs: usize, hidden: usize) -> Self {
                let ([first, second], gates) = (random::split(key), hidden.saturating_mul($gates));
                Self::from_weights(Dense::new(&first, inputs, gates), Dense::new(&second, hidden, gates))
            }

            /// A unit with these layers.
            pub fn from_weights(input: Dense, hidden: Dense) -> Self {
                Self { input, hidden }
            }
        }
    };
}

cell! {
    /// The gated recurrent unit: Cho and others (2014). Its gates are reset, update and candidate.
    Gru, 3
}

impl Gru {
    /// The state `[..., hidden]` after an input `[..., inputs]`. Start from zeros.
    #[track_caller]
    pub fn step(&self, state: &Tensor, x: &Tensor) -> Tensor {
        layer("gru", || {
            let [x_reset, x_update, x_new] = self.input.forward(x).split(-1);
            let [h_reset, h_update, h_new] = self.hidden.forward(state).split(-1);
            let (reset, update) = (sigmoid(&(x_reset + h_reset)), sigmoid(&(x_update + h_update)));
            &update * state + (1.0 - &update) * (x_new + reset * h_new).tanh()
        })
    }
}

cell! {
    /// Long short-term memory: Hochreiter and Schmidhuber (1997). Its gates are input, forget,
    /// candidate and output.
    Lstm, 4
}

impl Lstm {
    /// The hidden state and the cell, each `[..., hidden]`, after an input `[..., inputs]`. Start
    /// from zeros.
    #[track_caller]
    pub fn step(&self, (hidden, cell): &(Tensor, Tensor), x: &Tensor) -> (Tensor, Tensor) {
        layer("lstm", || {
            let gates = self.input.forward(x) + self.hidden.forward(hidden);
            let [input, forget, candidate, output] = gates.split(-1);
            let cell = sigmoid(&forget) * cell + sigmoid(&input) * candidate.tanh();
            (sigmoid(&output) * cell.tanh(), cell)
        })
    }
}
