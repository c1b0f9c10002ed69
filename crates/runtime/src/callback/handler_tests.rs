//! The callback for CUDA, on a made-up driver whose copies happen only when they are waited for.

use std::ffi::c_int;

use super::*;
use crate::shape::Shape;

type Queue = Vec<(*mut u8, *const u8, usize)>;

unsafe extern "C" fn enqueue(to: *mut u8, from: *const u8, bytes: usize, stream: Stream) -> c_int {
    // SAFETY: the test's stream is a queue.
    unsafe { &mut *stream.cast::<Queue>() }.push((to, from, bytes));
    c_int::from(bytes == 0)
}

unsafe extern "C" fn synchronize(stream: Stream) -> c_int {
    // SAFETY: so it is here, and the handler keeps both ends of each copy alive.
    unsafe {
        (*stream.cast::<Queue>())
            .drain(..)
            .for_each(|(to, from, n)| to.copy_from(from, n))
    };
    0
}

#[test]
fn arrays_are_copied_in_their_streams_order() {
    extern "C" fn init(_: u32) -> c_int {
        unreachable!()
    }
    extern "C" fn count(_: *mut c_int) -> c_int {
        unreachable!()
    }
    extern "C" fn attribute(_: *mut c_int, _: c_int, _: c_int) -> c_int {
        unreachable!()
    }
    extern "C" fn uuid(_: *mut [u8; 16], _: c_int) -> c_int {
        unreachable!()
    }
    let copy_to_host = enqueue;
    let copy_to_device = enqueue;
    let copy_on_device = enqueue;
    let driver = Driver {
        version: 0,
        init,
        count,
        uuid,
        attribute,
        copy_to_host,
        copy_to_device,
        copy_on_device,
        synchronize,
    };
    let ticket = inbox::Ticket::new(
        true,
        std::sync::Arc::new(|_, arrays, results| {
            results[0]
                .iter_mut()
                .zip(arrays[0])
                .for_each(|(to, from)| *to = from + 1);
            true
        }),
    );
    let [mut id, mut number, mut result] = [ticket.id, 7, 0];
    let mut bytes = [0u8; 3];
    let word = |x: &mut u64| {
        (
            Shape::new(DType::U64, vec![]).unwrap(),
            (&raw mut *x).cast(),
        )
    };
    let start = bytes.as_mut_ptr();
    let array = |length| (Shape::new(DType::U8, vec![length]).unwrap(), start);
    // The array is still to be computed.
    let mut queue: Queue = vec![(start, b"abc".as_ptr(), 3)];
    let args = [word(&mut id), word(&mut number), array(3), array(0)];
    // SAFETY: this driver's device is the host.
    unsafe {
        from_gpu(
            &driver,
            (&raw mut queue).cast(),
            &args,
            &[word(&mut result)],
        )
    }
    .unwrap();
    assert_eq!(result, ticket.id);
    let arrays = vec![b"abc".to_vec(), Vec::new()];
    assert_eq!(ticket.inbox.take(), Some(HostCall { number: 7, arrays }));

    let mut answer = [0u8; 3];
    let results = [word(&mut result), (array(3).0, answer.as_mut_ptr())];
    // SAFETY: likewise.
    unsafe { from_gpu(&driver, (&raw mut queue).cast(), &args, &results) }.unwrap();
    assert_eq!(&answer, b"bcd");
}
