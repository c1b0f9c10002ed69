//! Which of a GPU's libraries a module may call, and in which forms.

use super::Site;
use traxel_ir::{Call, CallKind, Form, Library, Op, Var};

/// The default is none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Libraries {
    /// Whether attention in 16 bits goes to cuDNN.
    pub cudnn: bool,
    /// Whether factorisations go to cuSOLVER.
    pub cusolver: bool,
    /// The compute capability of the oldest GPU that will run the module.
    pub capability: [i32; 2],
    /// Those that have failed on this machine, and so give way to their bodies.
    pub declined: Vec<Form>,
    /// If set, this form is used at any size that it can be, and no other is.
    pub on_trial: Option<Form>,
}

impl Libraries {
    pub(super) fn allow(&self, form: Form) -> bool {
        let is_wanted = match form {
            Form::Attention { .. } => self.cudnn,
            Form::Factorisation { .. } => self.cusolver,
        };
        is_wanted && !self.declined.contains(&form) && self.on_trial.is_none_or(|it| it == form)
    }
}

impl Site<'_> {
    /// A library's call that gives `results` from `inputs`. What lies between becomes its body.
    pub(super) fn call_library(
        &mut self,
        name: &'static str,
        library: Library,
        inputs: &[Var],
        results: &[Var],
    ) -> Vec<Var> {
        let kind = CallKind::Library(library.into());
        let body = self.b.extract(inputs, results);
        self.b.apply(
            Op::Call(Call {
                name,
                kind,
                body: body.into(),
            }),
            inputs,
        )
    }
}
