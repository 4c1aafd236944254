#![deny(warnings)]

#[stepscope::profiled]
unsafe fn read(pointer: *const u8) -> u8 {
    unsafe { *pointer }
}

#[stepscope::profiled]
extern "C" fn callback() {}

macro_rules! wrapped {
    ($name:expr, $body:block) => {
        stepscope::range!($name, level = second, $body)
    };
}

fn main() {
    assert_eq!(unsafe { read(&7) }, wrapped!("through another macro", { 7 }));
    callback();
}
