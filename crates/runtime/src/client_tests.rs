//! What a client refuses before its driver sees it, on a platform that need not be present.

use traxel_hlo::{
    HloComputationProto, HloInstructionProto, HloModuleProto, Message, ProgramShapeProto,
    ShapeProto, TUPLE,
};

use super::*;
use crate::backend::{Backend, RawBuffer, RawExecutable};
use crate::shape::Shape;

struct Tpu([DeviceInfo; 1]);

impl Backend for Tpu {
    fn platform(&self) -> Platform {
        Platform::Tpu
    }
    fn version(&self) -> String {
        "version 1".to_owned()
    }
    fn devices(&self) -> &[DeviceInfo] {
        &self.0
    }
    fn has_custom_calls(&self) -> bool {
        false
    }
    fn upload(&self, _: &Shape, _: HostBytes, _: usize) -> Result<Box<dyn RawBuffer>> {
        unreachable!()
    }
    fn copy(&self, _: &dyn RawBuffer, _: &Shape, _: usize) -> Result<Box<dyn RawBuffer>> {
        unreachable!()
    }

    fn compile(
        &self,
        _: &[u8],
        _: &Signature,
        _: &CompileOptions,
    ) -> Result<Box<dyn RawExecutable>> {
        unreachable!()
    }
    fn dry_run(&self, _: &[u8], _: &CompileOptions) -> Result<()> {
        unreachable!()
    }
}

/// The error for a module with a callback, that takes and returns a scalar of XLA's `element_type`.
fn refusal(element_type: i32) -> String {
    let scalar = || {
        vec![ShapeProto {
            element_type,
            ..Default::default()
        }]
    };
    let result = Some(ShapeProto {
        element_type: TUPLE,
        tuple_shapes: scalar(),
        ..Default::default()
    });
    let call = HloInstructionProto {
        opcode: "custom-call".into(),
        custom_call_target: crate::signature::CALLBACK_TARGET.to_owned(),
        ..Default::default()
    };
    let signature = ProgramShapeProto {
        parameters: scalar(),
        result,
        ..Default::default()
    };
    let module = HloModuleProto {
        computations: vec![HloComputationProto {
            instructions: vec![call],
            ..Default::default()
        }],
        host_program_shape: Some(signature),
        ..Default::default()
    };
    let backend = Box::new(Tpu([DeviceInfo {
        id: 0,
        kind: "tpu".to_owned(),
    }]));
    let client = Client(Arc::new(Session {
        driver: Driver::Plugin,
        window: Window::default(),
        backend,
        cache: None,
    }));
    client
        .compile(&module.encode_to_vec(), &CompileOptions::default())
        .unwrap_err()
        .to_string()
}

#[test]
fn callbacks_are_refused_by_name_where_they_cannot_run() {
    const U64: i32 = 9;
    let error = refusal(U64);
    let cause = "the plugin driver, with version 1, cannot run prints or host callbacks on tpu";
    assert!(
        error.starts_with(cause) && error.contains("help: return the values"),
        "{error}"
    );
    assert!(refusal(U64 - 1).contains("does not take and return a ticket"));
}
