//! Typing rules of the ops that combine many elements: reductions, pools, products, convolutions.

use super::Checker;
use crate::{
    Conv, ConvRole, Dims, Domain, Dot, Fft, FftKind, ReduceOp, Result, Type, Window, dims_except,
};

fn sizes(x: &Type, axes: &[usize]) -> Dims {
    axes.iter().map(|&axis| x.shape[axis]).collect()
}

impl Checker<'_> {
    pub(super) fn fft(&self, Fft { kind, lengths }: &Fft) -> Result<Type> {
        let [x] = self.operands()?;
        let is_sized = (1..=3).contains(&lengths.len()) && !lengths.contains(&0);
        self.require(is_sized, || {
            "needs one to three axes that are not empty".into()
        })?;
        let mut half = lengths.clone();
        half[lengths.len() - 1] = half[lengths.len() - 1] / 2 + 1;
        let complex = x.dtype.complex();
        let signal = Type::new(complex.real(), lengths);
        let spectrum = Type::new(complex, lengths);
        let half_spectrum = Type::new(complex, &half);
        // The types of one transform's operand and result, without the batch.
        let (takes, gives) = match kind {
            FftKind::Forward | FftKind::Inverse => (&spectrum, &spectrum),
            FftKind::FromReal => (&signal, &half_spectrum),
            FftKind::ToReal => (&half_spectrum, &signal),
        };
        let fits = x.dtype == takes.dtype && x.shape.ends_with(&takes.shape);
        self.require(fits, || {
            format!(
                "needs {} whose shape ends with {:?}",
                takes.dtype, takes.shape
            )
        })?;
        let batch = &x.shape[..x.rank() - lengths.len()];
        Ok(gives.with_shape(&[batch, &gives.shape].concat()))
    }

    pub(super) fn reduce(&self, op: ReduceOp, axes: &[usize]) -> Result<Type> {
        let [x] = self.operands()?;
        self.domain(op.domain(), x)?;
        self.ascending_axes(axes, x.rank())?;
        Ok(x.with_shape(&sizes(x, &dims_except(x.rank(), axes))))
    }

    fn window(&self, window: &Window) -> Result<()> {
        let Window {
            size,
            stride,
            dilation,
            low,
            high,
        } = *window;
        self.require(size.min(stride).min(dilation) > 0, || {
            "needs window sizes, strides and dilations of at least 1".into()
        })?;
        let largest = window.span().max(stride).max(dilation).max(low).max(high);
        self.require(largest < 1 << 31, || {
            "has a window, stride or padding beyond 2^31".into()
        })
        .map_err(|error| error.help("give smaller ones"))
    }

    pub(super) fn pool(&self, op: ReduceOp, windows: &[Window]) -> Result<Type> {
        let [x] = self.operands()?;
        self.require(op != ReduceOp::Prod, || "cannot take products".into())?;
        self.domain(op.domain(), x)?;
        self.one_per_axis(windows.len(), "a window", x)?;
        windows.iter().try_for_each(|window| self.window(window))?;
        let positions = windows
            .iter()
            .zip(&x.shape)
            .map(|(window, &size)| window.positions(size));
        Ok(x.with_shape(&positions.collect::<Dims>()))
    }

    pub(super) fn dot(&self, dot: &Dot) -> Result<Type> {
        let [x, y] = self.operands()?;
        self.one_dtype(Domain::Number, x, y)?;
        for (side, operand) in [x, y].into_iter().enumerate() {
            self.axes(
                &[&dot.batch[side][..], &dot.contract[side]].concat(),
                operand.rank(),
            )?;
        }
        for [left, right] in [&dot.contract, &dot.batch] {
            self.require(left.len() == right.len(), || {
                "needs its axes in pairs".into()
            })?;
            for (&i, &j) in left.iter().zip(right) {
                let m = x.shape[i];
                let n = y.shape[j];
                if m != n {
                    let problem = format!("pairs an axis of size {m} with one of size {n}");
                    let help = format!("axis {i} of the first must match axis {j} of the second");
                    return Err(self.fail(problem).help(help));
                }
            }
        }
        let free = |side, operand: &Type| sizes(operand, &dot.free(side, operand.rank()));
        Ok(x.with_shape(&[&sizes(x, &dot.batch[0])[..], &free(0, x), &free(1, y)].concat()))
    }

    pub(super) fn conv(&self, conv: &Conv) -> Result<Type> {
        let [a, b] = self.operands()?;
        self.one_dtype(Domain::Float, a, b)?;
        let spatial = conv.axes.len();
        let groups = conv.groups;
        self.require(spatial > 0 && groups > 0, || {
            "needs a spatial axis and a group".into()
        })?;
        self.require(a.rank() == spatial + 2 && b.rank() == spatial + 2, || {
            format!(
                "over {spatial} spatial axes needs operands with {} axes",
                spatial + 2
            )
        })?;
        for axis in &conv.axes {
            self.window(&axis.window)?;
            self.window(&Window {
                dilation: axis.input_dilation,
                ..Window::UNIT
            })?;
        }

        let batch = a.shape[0];
        let last = spatial + 1;
        let outputs = b.shape[last];
        let inputs = match conv.role {
            ConvRole::Kernel => a.shape[last] / groups,
            ConvRole::Input | ConvRole::Output => b.shape[spatial],
        };
        if outputs % groups != 0 {
            let problem = format!("cannot split {outputs} output channels into {groups} groups");
            return Err(self
                .fail(problem)
                .help("give a number of groups that divides them"));
        }
        let channels = inputs.saturating_mul(groups);
        let given = a.shape[last];
        if conv.role == ConvRole::Output && given != channels {
            let problem = format!("has an input of {given} channels for a kernel of {channels}");
            let help = "the input is [batch, spatial..., in] and the kernel [window..., in, out]";
            return Err(self.fail(problem).help(help));
        }

        let type_of = |role| {
            let axes = conv.axes.iter();
            let shape: Dims = match role {
                ConvRole::Input => [batch]
                    .into_iter()
                    .chain(axes.map(|a| a.input))
                    .chain([channels])
                    .collect(),
                ConvRole::Kernel => axes
                    .map(|a| a.window.size)
                    .chain([inputs, outputs])
                    .collect(),
                ConvRole::Output => [batch]
                    .into_iter()
                    .chain(axes.map(|a| a.output()))
                    .chain([outputs])
                    .collect(),
            };
            a.with_shape(&shape)
        };
        let [first, second] = conv.role.operands().map(type_of);
        self.require((&first, &second) == (a, b), || {
            format!("needs operands {first} and {second}")
        })?;
        Ok(type_of(conv.role))
    }
}
