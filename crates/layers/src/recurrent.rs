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
            /// From the hidden state to the gates, side by side.
            pub hidden: Dense,
        }

        impl $cell {
            /// A unit that takes `inputs` features, and keeps `hidden`.
            #[track_caller]
            pub fn new(key: &Key, inputs: usize, hidden: usize) -> Self {
                let [input_key, hidden_key] = random::split(key);
                let gates = hidden.saturating_mul($gates);
                Self {
                    input: Dense::new(&input_key, inputs, gates),
                    hidden: Dense::new(&hidden_key, hidden, gates),
                }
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
    ///
    /// ```
    /// use traxel::layers::Gru;
    /// use traxel::{DType, Tensor, random, scan};
    ///
    /// let gru = Gru::new(&random::key(0), 3, 8);
    /// let inputs = Tensor::ones([20, 4, 3], DType::F32); // time, batch, features
    /// let (last, all) = scan(Tensor::zeros([4, 8], DType::F32), inputs, |state, x| {
    ///     let state = gru.step(&state, &x);
    ///     (state.clone(), state)
    /// });
    /// assert_eq!(last.shape(), [4, 8]);
    /// assert_eq!(all.shape(), [20, 4, 8]);
    /// ```
    Gru, 3
}

impl Gru {
    /// The state `[..., hidden]` after an input `[..., inputs]`. Start from zeros.
    #[track_caller]
    pub fn step(&self, state: &Tensor, x: &Tensor) -> Tensor {
        layer("gru", || {
            let [x_reset, x_update, x_new] = self.input.forward(x).split(-1);
            let [h_reset, h_update, h_new] = self.hidden.forward(state).split(-1);
            let reset = sigmoid(&(x_reset + h_reset));
            let update = sigmoid(&(x_update + h_update));
            &update * state + (1.0 - &update) * (x_new + reset * h_new).tanh()
        })
    }
}

cell! {
    /// Long short-term memory: Hochreiter and Schmidhuber (1997). Its gates are input, forget,
    /// candidate and output.
    ///
    /// ```
    /// use traxel::layers::Lstm;
    /// use traxel::{DType, Tensor, random, scan};
    ///
    /// let lstm = Lstm::new(&random::key(0), 3, 8);
    /// let inputs = Tensor::ones([20, 4, 3], DType::F32); // time, batch, features
    /// let zeros = Tensor::zeros([4, 8], DType::F32);
    /// let (_, outputs) = scan((zeros.clone(), zeros), inputs, |state, x| {
    ///     let (hidden, cell) = lstm.step(&state, &x);
    ///     ((hidden.clone(), cell), hidden)
    /// });
    /// assert_eq!(outputs.shape(), [20, 4, 8]);
    /// ```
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
