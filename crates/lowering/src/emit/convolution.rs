//! Each role of a convolution as one HLO convolution, by relabelling its operands' axes.
//!
//! The GPU and TPU compilers recognise gradients in this form. For the CPU, a pass has already
//! turned them into something else.

use super::Emitter;
use crate::Workaround;
use crate::hlo::{Attribute, Id, Labels};
use crate::sliding::Slide;
use traxel_ir::{Conv, ConvRole, Dims, Error, Padding, Range, Result, Type};

/// HLO's text labels each with one digit.
const MAX_SPATIAL_AXES: usize = 10;

impl Emitter {
    pub(super) fn convolution(&mut self, conv: &Conv, mut x: Id, y: Id, ty: Type) -> Result<Id> {
        let n = conv.axes.len();
        if n > MAX_SPATIAL_AXES {
            return Err(
                Error::unsupported(format!("a convolution over {n} spatial axes"))
                    .help(format!("use at most {MAX_SPATIAL_AXES}")),
            );
        }
        let image = |named| Labels {
            named,
            spatial: (1..=n).collect(),
        };
        let kernel = |named| Labels {
            named,
            spatial: (0..n).collect(),
        };
        let (y, labels) = match conv.role {
            ConvRole::Output => (
                y,
                [image([0, n + 1]), kernel([n, n + 1]), image([0, n + 1])],
            ),
            ConvRole::Input => {
                let y = self.regroup(y, conv.groups);
                let y = self.along("reverse", self.ty(y), &[y], &(0..n).collect::<Dims>());
                (
                    y,
                    [image([0, n + 1]), kernel([n + 1, n]), image([0, n + 1])],
                )
            }
            // The sum runs over the batch, and input channels take the batch's place.
            ConvRole::Kernel => (
                y,
                [image([n + 1, 0]), image([0, n + 1]), kernel([n, n + 1])],
            ),
        };

        let mut slides: Vec<_> = conv
            .axes
            .iter()
            .map(|axis| Slide::of(axis, conv.role))
            .collect();
        for (axis, slide) in (1..).zip(&mut slides) {
            x = self.cut(x, axis, slide);
        }
        // Of a grouped one, only a batch that is not summed over may be cut.
        let [whole_x, whole_y, whole_result] = match (conv.groups, conv.role) {
            (1, _) => labels.each_ref().map(|it| it.spatial.clone()),
            (_, ConvRole::Kernel) => [0..n + 2, 0..n + 2, 0..n + 2].map(FromIterator::from_iter),
            _ => [1..n + 2, 0..n + 2, 1..n + 2].map(FromIterator::from_iter),
        };
        let x = self.keep_whole(x, whole_x);
        let y = self.keep_whole(y, whole_y);
        let mut attributes = vec![
            Attribute::Window(slides),
            Attribute::DimLabels(labels.into()),
        ];
        if conv.groups > 1 {
            attributes.push(match conv.role {
                ConvRole::Output | ConvRole::Input => Attribute::FeatureGroups(conv.groups),
                ConvRole::Kernel => Attribute::BatchGroups(conv.groups),
            });
        }
        attributes.extend(self.precision(conv.precision, &ty));
        let result = self.add("convolution", ty, &[x, y], attributes);
        Ok(self.keep_whole(result, whole_result))
    }

    /// Carries out negative padding at the low end, which Eigen's kernel gets wrong. It arises
    /// only from padding that is wider than the window.
    fn cut(&mut self, x: Id, axis: usize, slide: &mut Slide) -> Id {
        if slide.low >= 0 || !self.options.uses(Workaround::CutPadding) {
            return x;
        }
        let mut ty = self.ty(x);
        let (padding, range) = slide.detach(self.ty(x).shape[axis]);
        let mut paddings = vec![Padding::default(); ty.rank()];
        paddings[axis] = padding;
        ty.shape[axis] = padding.apply(ty.shape[axis]);
        let mut ranges = Range::whole(&ty.shape);
        ranges[axis] = range;
        let zero = self.scalar(ty.dtype, 0);
        let padded = self.pad(x, zero, &paddings, ty);
        self.slice(padded, &ranges)
    }

    /// `[window..., in, groups * out]` as `[window..., groups * in, out]`.
    fn regroup(&mut self, kernel: Id, groups: usize) -> Id {
        if groups == 1 {
            return kernel;
        }
        let shape = self.ty(kernel).shape;
        let (window, channels) = shape.split_at(shape.len() - 2);
        let inputs = channels[0];
        let outputs = channels[1] / groups;
        let split = self.reshape(kernel, &[window.iter().product(), inputs, groups, outputs]);
        let swapped = self.transpose(split, &[0, 2, 1, 3]);
        self.reshape(swapped, &[window, &[groups * inputs, outputs]].concat())
    }
}
