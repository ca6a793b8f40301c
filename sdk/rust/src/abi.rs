//! This is the part of `<opdock/abi.h>` that the crate uses, under the same names less their
//! prefixes. That header has the contract of each field.

#![allow(missing_docs, non_snake_case)]

use std::ffi::c_void;
use std::os::raw::c_char;

pub const ABI_MAJOR: u32 = 1;
pub const ABI_MINOR: u32 = 1;
pub const MAX_RANK: usize = 8;
pub const MAX_ARGS: usize = 64;

pub type Status = i32;
pub const OK: Status = 0;
pub const FAILED: Status = 1;
pub const INVALID: Status = 2;
pub const NO_MEMORY: Status = 3;
pub const UNSUPPORTED: Status = 4;
pub const BAD_PLUGIN: Status = 6;

pub const INT8: u32 = 0x10800;
pub const INT16: u32 = 0x11000;
pub const INT32: u32 = 0x12000;
pub const INT64: u32 = 0x14000;
pub const UINT8: u32 = 0x10801;
pub const UINT16: u32 = 0x11001;
pub const UINT32: u32 = 0x12001;
pub const UINT64: u32 = 0x14001;
pub const FLOAT16: u32 = 0x11002;
pub const FLOAT32: u32 = 0x12002;
pub const FLOAT64: u32 = 0x14002;
pub const BFLOAT16: u32 = 0x11004;
pub const COMPLEX64: u32 = 0x14005;
pub const COMPLEX128: u32 = 0x18005;
pub const BOOL: u32 = 0x10806;

pub const CPU: i32 = 1;

pub const DENSE: i32 = 0;
pub const ROW_SPARSE: i32 = 1;
pub const CSR: i32 = 2;
pub const CSC: i32 = 3;

pub const UNSET_INT: i64 = i64::MIN;
pub const KERNEL_WRITES_GRADS: u32 = 0x2;
pub const PLUGIN_HINT_INTERRUPTIBLE: u64 = 0x1_0000_0000;

#[repr(C)]
pub struct Sparse {
    pub struct_size: u32,
    pub index_dtype: u32,
    pub nnz: i64,
    pub indptr: *mut c_void,
    pub indices: *mut c_void,
    pub edge_ids: *mut c_void,
}

#[repr(C)]
pub struct Tensor {
    pub struct_size: u32,
    pub ndim: i32,
    pub shape: *mut i64,
    pub data: *mut c_void,
    pub count: i64,
    pub sparse: *const Sparse,
    pub dtype: u32,
    pub stype: i32,
    pub device_type: i32,
    pub device_id: i32,
    pub strides: *const i64,
}

#[repr(C)]
pub struct Call {
    pub struct_size: u32,
    pub isa: i32,
    pub num_inputs: u32,
    pub num_outputs: u32,
    pub inputs: *const *mut Tensor,
    pub outputs: *const *mut Tensor,
    pub output_grads: *const *mut Tensor,
    pub input_grads: *const *mut Tensor,
    pub attrs: *const c_void,
    pub state: *mut c_void,
    pub user: *const c_void,
}

pub type LoopBody = unsafe extern "C" fn(*mut c_void, i64, i64, i32);

#[repr(C)]
pub struct Resource {
    pub struct_size: u32,
    pub num_workers: i32,
    pub stream: *mut c_void,
    pub random_key: u64,
    pub fail: unsafe extern "C" fn(*mut Resource, Status, *const c_char) -> Status,
    pub alloc_cpu: unsafe extern "C" fn(*mut Resource, i64, i64) -> *mut c_void,
    pub alloc_gpu: *const c_void,
    pub alloc_dense: unsafe extern "C" fn(*mut Resource, *mut Tensor) -> Status,
    pub alloc_sparse: unsafe extern "C" fn(*mut Resource, *mut Tensor, i64) -> Status,
    pub share_pattern: unsafe extern "C" fn(*mut Resource, *mut Tensor, *const Tensor) -> Status,
    pub pattern_cache: *const c_void,
    pub parallel_for:
        unsafe extern "C" fn(*mut Resource, i64, i64, LoopBody, *mut c_void) -> Status,
}

pub type Hook = unsafe extern "C" fn(*const Call, *mut Resource) -> Status;

#[repr(C)]
pub struct IntList {
    pub struct_size: u32,
    pub count: u32,
    pub items: *const i64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelDef {
    pub name: *const c_char,
    pub signature: *const c_char,
    pub dtypes: *const c_char,
    pub device_type: i32,
    pub isa: i32,
    pub flags: u32,
    pub reserved: u32,
    pub forward: Option<Hook>,
    pub backward: Option<Hook>,
}

#[repr(C)]
pub struct OpDef {
    pub name: *const c_char,
    pub doc: *const c_char,
    pub flags: u32,
    pub reserved: u32,
    pub user: *const c_void,
    pub inputs: *const c_void,
    pub inputs_count: u32,
    pub inputs_stride: u32,
    pub outputs: *const c_void,
    pub outputs_count: u32,
    pub outputs_stride: u32,
    pub attrs: *const c_void,
    pub attrs_count: u32,
    pub attrs_stride: u32,
    pub kernels: *const KernelDef,
    pub kernels_count: u32,
    pub kernels_stride: u32,
    pub parseAttrs: *const c_void,
    pub inferShape: *const c_void,
    pub inferType: *const c_void,
    pub inferSType: *const c_void,
    pub createOpState: *const c_void,
    pub destroyOpState: *const c_void,
    pub samples: *const c_char,
    pub linear: *const c_char,
    pub hints: u64,
    pub shapes: *const c_char,
    pub declaration: *const c_char,
}

#[repr(C)]
pub struct PluginDef {
    pub struct_size: u32,
    pub flags: u32,
    pub abi_major: u32,
    pub abi_minor: u32,
    pub name: *const c_char,
    pub version: *const c_char,
    pub doc: *const c_char,
    pub ops: *const OpDef,
    pub ops_count: u32,
    pub ops_stride: u32,
    pub hints: u64,
}

/// Borrows an array of the host's, whose pointer may be null if it is empty.
///
/// # Safety
/// `count` initialised items lie at `data`, and nothing writes them during `'a`.
#[inline]
pub unsafe fn array<'a, T>(data: *const T, count: usize) -> &'a [T] {
    match count {
        0 => &[],
        _ => std::slice::from_raw_parts(data, count),
    }
}

/// # Safety
/// `count` initialised items lie at `data`, and nothing else uses them during `'a`.
#[inline]
pub unsafe fn array_mut<'a, T>(data: *mut T, count: usize) -> &'a mut [T] {
    match count {
        0 => &mut [],
        _ => std::slice::from_raw_parts_mut(data, count),
    }
}

/// Clears items `from` to `to` of an array, which may be null if they are none.
///
/// # Safety
/// The array has those items, and nothing borrows them.
#[inline]
pub unsafe fn clear<T>(data: *mut T, from: usize, to: usize) {
    if from < to {
        data.add(from).write_bytes(0, to - from);
    }
}
