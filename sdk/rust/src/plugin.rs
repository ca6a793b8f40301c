//! The descriptor is constant data, which the compiler builds from the declarations.

use crate::abi::{self, KernelDef, OpDef, PluginDef};
use crate::declaration::{complaint, dtypes_of, Declaration};
use crate::element::{dtype, DTYPES};
use crate::function::Function;
use crate::guard::silence_panics;
use crate::matching::{slots, Slots, MAX_PARAMETERS};
use crate::parameter::Slot;
use std::mem::size_of;
use std::os::raw::c_char;
use std::ptr::null;

/// Copies a text into a C string, whose `SIZE` is one more than its length.
pub const fn terminated<const SIZE: usize>(text: &str) -> [u8; SIZE] {
    let (mut bytes, mut i) = ([0; SIZE], 0);
    while i < text.len() {
        bytes[i] = text.as_bytes()[i];
        assert!(bytes[i] != 0, "opdock: a text may not contain a zero byte");
        i += 1;
    }
    bytes
}

const fn c_string(bytes: &'static [u8]) -> *const c_char {
    bytes.as_ptr().cast()
}

/// An operator has one kernel for each dtype that `T` may be.
pub struct Operator {
    slots: [Slots; 2],
    kernels: [KernelDef; DTYPES.len()],
    kernels_count: usize,
}

impl Operator {
    /// Checks forward, and backward if there is one, for each dtype of [`dtypes_of`].
    pub const fn new(text: &'static str, functions: [&[Function]; DTYPES.len()]) -> Operator {
        let (declaration, dtypes) = (Declaration::parse(text), dtypes_of(text));
        match (declaration.gradients(), functions[0].len()) {
            (0, 2) => complaint(declaration.name)
                .and("there is a backward, but no input is marked `grad`")
                .refuse(),
            (1.., 1) => complaint(declaration.name)
                .and("an input is marked `grad`, so name a backward too")
                .refuse(),
            _ => {}
        }
        let kernel = KernelDef {
            name: null(),
            signature: null(),
            dtypes: null(),
            device_type: abi::CPU,
            isa: 0,
            flags: abi::KERNEL_WRITES_GRADS,
            reserved: 0,
            forward: None,
            backward: None,
        };
        let mut operator = Operator {
            slots: [[Slot::Service; MAX_PARAMETERS]; 2],
            kernels: [kernel; DTYPES.len()],
            kernels_count: if declaration.dtypes == 0 {
                1
            } else {
                declaration.dtypes
            },
        };
        let mut i = 0;
        while i < operator.kernels_count {
            if declaration.dtypes > 0 {
                operator.kernels[i].dtypes = c_string(dtype(dtypes[i]).terminated_name.as_bytes());
            }
            operator.slots[0] = slots(&declaration, functions[i][0].types, dtypes[i], true);
            operator.kernels[i].forward = Some(functions[i][0].hook);
            if let [_, backward] = functions[i] {
                operator.slots[1] = slots(&declaration, backward.types, dtypes[i], false);
                operator.kernels[i].backward = Some(backward.hook);
            }
            i += 1;
        }
        operator
    }

    /// Describes the operator, given its declaration and any samples as C strings.
    pub const fn descriptor(
        &'static self,
        declaration: &'static [u8],
        samples: &[&'static [u8]],
    ) -> OpDef {
        OpDef {
            name: null(),
            doc: null(),
            flags: 0,
            reserved: 0,
            user: self.slots.as_ptr().cast(),
            inputs: null(),
            inputs_count: 0,
            inputs_stride: 0,
            outputs: null(),
            outputs_count: 0,
            outputs_stride: 0,
            attrs: null(),
            attrs_count: 0,
            attrs_stride: 0,
            kernels: self.kernels.as_ptr(),
            kernels_count: self.kernels_count as u32,
            kernels_stride: size_of::<KernelDef>() as u32,
            parseAttrs: null(),
            inferShape: null(),
            inferType: null(),
            inferSType: null(),
            createOpState: null(),
            destroyOpState: null(),
            samples: match samples {
                [text] => c_string(text),
                _ => null(),
            },
            linear: null(),
            hints: 0,
            shapes: null(),
            declaration: c_string(declaration),
        }
    }
}

/// This is a descriptor that a static can hold.
pub struct Plugin(PluginDef);

// SAFETY: It points only to constants.
unsafe impl Sync for Plugin {}

impl Plugin {
    /// Describes a plugin, given its name, version and doc as C strings.
    pub const fn new(texts: [&'static [u8]; 3], operators: &'static [OpDef]) -> Plugin {
        Plugin(PluginDef {
            struct_size: size_of::<PluginDef>() as u32,
            flags: 0,
            abi_major: abi::ABI_MAJOR,
            abi_minor: abi::ABI_MINOR,
            name: c_string(texts[0]),
            version: c_string(texts[1]),
            doc: c_string(texts[2]),
            ops: operators.as_ptr(),
            ops_count: operators.len() as u32,
            ops_stride: size_of::<OpDef>() as u32,
            // No view can read what a failed loop left unwritten.
            hints: abi::PLUGIN_HINT_INTERRUPTIBLE,
        })
    }
}

/// This is the body of the plugin's export. The host compares the versions.
pub fn enter(plugin: &'static Plugin) -> &'static PluginDef {
    silence_panics();
    &plugin.0
}

/// Defines the plugin from its name, version and doc, and a line for each operator.
///
/// A line has the declaration, `=>`, forward, and backward if some input is marked `grad`. Each
/// text is any constant `&str`, and each function any path. The functions are compiled for each
/// dtype of the `T:` clause, and `T` names its type. They return `()` or a [`Result`](crate::Result).
/// A second `=>` and a text may end the line. That gives the checker samples, one a line, in place
/// of those that it derives.
///
/// Forward takes the inputs, the attributes and the outputs. Backward takes the same without those
/// that are `unread`, then the gradients of the floating-point outputs that are not `saved`, and
/// then those of the inputs. It may instead keep all the `unread` ones, as outlines. Either
/// function may also take a [`Host`](crate::Host) and a [`Random`](crate::Random), anywhere.
#[macro_export]
macro_rules! plugin {
    (@text $text:expr) => {{
        const OPDOCK_TEXT: &[u8] = &$crate::private::terminated::<{ $text.len() + 1 }>($text);
        OPDOCK_TEXT
    }};
    (@each $dtypes:ident [$($place:literal)*] $functions:expr) => {
        [$({
            #[allow(dead_code)]
            type T = <$crate::private::Code<{ $dtypes[$place] }> as $crate::private::Typed>::Type;
            &$functions
        }),*]
    };
    (
        $name:expr, $version:expr, $doc:expr;
        $($declaration:expr => $forward:expr $(, $backward:expr)? $(=> $samples:expr)?);+ $(;)?
    ) => {
        #[cfg(not(panic = "unwind"))]
        compile_error!("opdock: build with panic = \"unwind\", or a panic would end the caller's process");

        const _: () = {
            static OPDOCK_PLUGIN: $crate::private::Plugin = $crate::private::Plugin::new(
                [$crate::plugin!(@text $name), $crate::plugin!(@text $version), $crate::plugin!(@text $doc)],
                &[$({
                    const OPDOCK_DTYPES: [u32; 15] = $crate::private::dtypes_of($declaration);
                    const OPDOCK_OPERATOR: &$crate::private::Operator = &$crate::private::Operator::new(
                        $declaration,
                        $crate::plugin!(
                            @each OPDOCK_DTYPES [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14]
                            [
                                $crate::private::Function::new::<0, _, _>($forward),
                                $($crate::private::Function::new::<1, _, _>($backward))?
                            ]
                        ),
                    );
                    OPDOCK_OPERATOR.descriptor(
                        $crate::plugin!(@text $declaration),
                        &[$($crate::plugin!(@text $samples))?],
                    )
                }),+],
            );

            #[no_mangle]
            extern "C" fn opdock_plugin(_: u32, _: u32, _: *mut *const u8) -> &'static $crate::private::PluginDef {
                $crate::private::enter(&OPDOCK_PLUGIN)
            }
        };
    };
}
