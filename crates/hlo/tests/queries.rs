//! Reading what XLA writes. The bytes here follow the field numbers in the plugins' own
//! descriptors.

use traxel_base::DType;
use traxel_hlo::{HloInstructionProto, HloModuleProto, Message, dtype_of, primitive_type};

/// A field of bytes or of a message, shorter than 128 bytes.
fn field(number: u16, bytes: &[u8]) -> Vec<u8> {
    let key = number << 3 | 2;
    let key = if key < 128 {
        vec![key as u8]
    } else {
        vec![key as u8 | 128, (key >> 7) as u8]
    };
    [&key[..], &[bytes.len() as u8], bytes].concat()
}

/// A field with a number below 16 and a value below 128.
fn integer(number: u8, value: u8) -> Vec<u8> {
    vec![number << 3, value]
}

fn instruction(bytes: &[u8]) -> HloInstructionProto {
    HloInstructionProto::decode(bytes).unwrap()
}

#[test]
fn each_form_of_replica_groups_gives_its_size() {
    let group = field(1, &[0, 1, 2]);
    let iota = [integer(1, 2), integer(2, 4)].concat();
    let mesh = [2, 8, 5].map(|size| field(1, &integer(2, size))).concat();
    let half_of_second = [
        integer(1, 1),
        field(2, &[integer(1, 2), integer(2, 4)].concat()),
    ];
    let mesh_axes = [
        field(1, &mesh),
        field(2, &half_of_second.concat()),
        field(2, &integer(1, 2)),
    ];
    let forms = [
        (vec![], None),
        (field(87, &[]), None),
        (field(49, &group), Some(3)),
        (field(87, &field(1, &group)), Some(3)),
        (field(87, &field(2, &iota)), Some(4)),
        (field(92, &iota), Some(4)),
        (field(93, &mesh_axes.concat()), Some(4 * 5)),
    ];
    for (bytes, size) in forms {
        assert_eq!(instruction(&bytes).group_size(), size, "{bytes:?}");
    }
}

#[test]
fn a_trip_count_is_found_wherever_the_configuration_is_kept() {
    let config = br#"{"known_trip_count":{"n":"12"},"known_init_step":{"init":"0","step":"1"}}"#;
    let module = [field(22, b"{}"), field(22, config)].concat();
    let module = HloModuleProto::decode(&module[..]).unwrap();
    let places = [
        (field(43, config), Some(12)),
        (field(99, &field(1, config)), Some(12)),
        (field(99, &integer(2, 1)), Some(12)),
        (field(43, br#"{"known_trip_count":{}}"#), Some(0)),
        (field(99, &integer(2, 0)), None),
        (field(99, &integer(2, 2)), None),
        (field(43, &[0xff]), None),
        (vec![], None),
    ];
    for (bytes, turns) in places {
        assert_eq!(module.trip_count(&instruction(&bytes)), turns, "{bytes:?}");
    }
}

#[test]
fn every_element_type_has_a_number_of_its_own() {
    for &dtype in DType::ALL {
        assert_eq!(dtype_of(primitive_type(dtype)), Some(dtype));
    }
}
