//! Writing a graph down, one operation after another.

use std::sync::Arc;

use super::ALIGNMENT;
use super::descriptor::Value::{self, Boolean, DataType, Integers, Part, Parts};
use super::descriptor::{Answer, Descriptor};
use super::engines::Graphs;
use crate::Format;
use crate::api::cudnn::sys::cudnnDataType_t::{self, *};
use crate::api::cudnn::sys::cudnnNanPropagation_t::CUDNN_PROPAGATE_NAN;
use crate::api::cudnn::sys::cudnnPointwiseMode_t::{self, *};
use crate::api::cudnn::sys::cudnnReduceTensorOp_t;
use crate::api::cudnn::{Attribute, Attribute::*, Kind, Kind::*};

/// Above the ids of any graph's arrays, which count from 1.
const FIRST_VIRTUAL_ID: i64 = 100;

/// A tensor's type and layout.
#[derive(Clone, Copy)]
pub(super) struct Form {
    pub of: cudnnDataType_t,
    pub shape: [usize; 4],
    strides: [usize; 4],
}

impl Form {
    pub fn row_major(format: Format, shape @ [_, a, b, c]: [usize; 4]) -> Self {
        let of = match format {
            Format::F32 => CUDNN_DATA_FLOAT,
            Format::Bf16 => CUDNN_DATA_BFLOAT16,
            Format::F16 => CUDNN_DATA_HALF,
            Format::I64 | Format::Bool => unreachable!("cuDNN is given only floats"),
        };
        let strides = [a * b * c, b * c, c, 1];
        Self { of, shape, strides }
    }

    /// Channels come second and lie last, which only the strides tell.
    pub fn channels_last(format: Format, [count, c]: [usize; 2], [h, w]: [usize; 2]) -> Self {
        Self {
            strides: [h * w * c, 1, w * c, c],
            ..Self::row_major(format, [count, c, h, w])
        }
    }

    /// The same elements, with the last two axes exchanged.
    pub fn transposed(mut self) -> Self {
        self.shape.swap(2, 3);
        self.strides.swap(2, 3);
        self
    }

    pub fn with_type(self, of: cudnnDataType_t) -> Self {
        Self { of, ..self }
    }
}

#[derive(Clone)]
pub(super) struct Tensor {
    pub descriptor: Arc<Descriptor>,
    pub form: Form,
}

/// Where an operation's result goes.
#[derive(Clone, Copy)]
pub(super) enum To<'a> {
    Array(&'a Tensor),
    /// Nowhere: it passes between operations, in this form.
    Virtual(Form),
}

pub(super) struct Builder<'a> {
    pub cudnn: Graphs<'a>,
    operations: Vec<Arc<Descriptor>>,
    arrays: i64,
}

impl<'a> Builder<'a> {
    pub fn new(cudnn: Graphs<'a>) -> Self {
        Self {
            cudnn,
            operations: Vec::new(),
            arrays: 0,
        }
    }

    /// The next of the arrays that a run is given.
    pub fn array(&mut self, form: Form) -> Answer<Tensor> {
        self.arrays += 1;
        self.tensor(self.arrays, form, None)
    }

    /// The same for one `f32` on the host.
    pub fn number(&mut self) -> Answer<Tensor> {
        self.arrays += 1;
        self.tensor(
            self.arrays,
            Form::row_major(Format::F32, [1; 4]),
            Some(CUDNN_ATTR_TENSOR_IS_BY_VALUE),
        )
    }

    fn tensor(&self, id: i64, form: Form, flag: Option<Attribute>) -> Answer<Tensor> {
        let [shape, strides] = [form.shape, form.strides].map(|four| four.map(|len| len as i64));
        let (id, alignment) = ([id], [ALIGNMENT as i64]);
        let mut attributes = vec![
            (CUDNN_ATTR_TENSOR_UNIQUE_ID, Integers(&id)),
            (CUDNN_ATTR_TENSOR_DATA_TYPE, DataType(form.of)),
            (CUDNN_ATTR_TENSOR_DIMENSIONS, Integers(&shape)),
            (CUDNN_ATTR_TENSOR_STRIDES, Integers(&strides)),
            (CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Integers(&alignment)),
        ];
        attributes.extend(flag.map(|flag| (flag, Boolean(true))));
        let descriptor = self
            .cudnn
            .describe(CUDNN_BACKEND_TENSOR_DESCRIPTOR, &attributes)?;
        Ok(Tensor { descriptor, form })
    }

    /// Adds an operation, whose attribute `output` names its result.
    pub fn operation(
        &mut self,
        kind: Kind,
        inputs: &[(Attribute, Value)],
        (output, to): (Attribute, To),
    ) -> Answer<Tensor> {
        let id = FIRST_VIRTUAL_ID + self.operations.len() as i64;
        let result = match to {
            To::Array(array) => array.clone(),
            To::Virtual(form) => self.tensor(id, form, Some(CUDNN_ATTR_TENSOR_IS_VIRTUAL))?,
        };
        let attributes = [inputs, &[(output, Part(&result.descriptor))]].concat();
        self.operations
            .push(self.cudnn.describe(kind, &attributes)?);
        Ok(result)
    }

    /// A function of up to three tensors, whose virtual result is like the first.
    pub fn map(&mut self, mode: cudnnPointwiseMode_t, inputs: &[&Tensor]) -> Answer<Tensor> {
        self.map_to(
            mode,
            inputs,
            To::Virtual(inputs[0].form.with_type(CUDNN_DATA_FLOAT)),
        )
    }

    pub fn map_to(
        &mut self,
        mode: cudnnPointwiseMode_t,
        inputs: &[&Tensor],
        to: To,
    ) -> Answer<Tensor> {
        self.pointwise(
            mode,
            &[(CUDNN_ATTR_POINTWISE_MATH_PREC, DataType(CUDNN_DATA_FLOAT))],
            inputs,
            to,
        )
    }

    pub fn relu(&mut self, input: &Tensor, to: To) -> Answer<Tensor> {
        let settings = [
            (CUDNN_ATTR_POINTWISE_MATH_PREC, DataType(CUDNN_DATA_FLOAT)),
            (
                CUDNN_ATTR_POINTWISE_NAN_PROPAGATION,
                Value::Nans(CUDNN_PROPAGATE_NAN),
            ),
        ];
        self.pointwise(CUDNN_POINTWISE_RELU_FWD, &settings, &[input], to)
    }

    fn pointwise(
        &mut self,
        mode: cudnnPointwiseMode_t,
        settings: &[(Attribute, Value)],
        inputs: &[&Tensor],
        to: To,
    ) -> Answer<Tensor> {
        let settings = [
            &[(CUDNN_ATTR_POINTWISE_MODE, Value::PointwiseMode(mode))],
            settings,
        ]
        .concat();
        let function = self
            .cudnn
            .describe(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, &settings)?;
        let names = [
            CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
            CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
            CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
            CUDNN_ATTR_OPERATION_POINTWISE_TDESC,
        ];
        let parts = [&function]
            .into_iter()
            .chain(inputs.iter().map(|input| &input.descriptor));
        let inputs = Vec::from_iter(names.into_iter().zip(parts.map(Part)));
        self.operation(
            CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
            &inputs,
            (CUDNN_ATTR_OPERATION_POINTWISE_YDESC, to),
        )
    }

    /// The matrices, with `filler` above their diagonals.
    pub fn lower_triangle(&mut self, matrices: &Tensor, filler: &Tensor) -> Answer<Tensor> {
        let in_type = |of| (CUDNN_ATTR_POINTWISE_MATH_PREC, DataType(of));
        let like = |of| To::Virtual(matrices.form.with_type(of));
        let mut index = |axis| {
            let settings = [
                in_type(CUDNN_DATA_INT32),
                (CUDNN_ATTR_POINTWISE_AXIS, Integers(axis)),
            ];
            self.pointwise(
                CUDNN_POINTWISE_GEN_INDEX,
                &settings,
                &[matrices],
                like(CUDNN_DATA_INT32),
            )
        };
        let (rows, columns) = (index(&[2])?, index(&[3])?);
        let is_kept = self.pointwise(
            CUDNN_POINTWISE_CMP_GE,
            &[in_type(CUDNN_DATA_BOOLEAN)],
            &[&rows, &columns],
            like(CUDNN_DATA_BOOLEAN),
        )?;
        self.map(CUDNN_POINTWISE_BINARY_SELECT, &[matrices, filler, &is_kept])
    }

    /// A product of matrices, with sums in `f32`.
    pub fn product(&mut self, a: &Tensor, b: &Tensor, to: To) -> Answer<Tensor> {
        let sums = self.cudnn.describe(
            CUDNN_BACKEND_MATMUL_DESCRIPTOR,
            &[(CUDNN_ATTR_MATMUL_COMP_TYPE, DataType(CUDNN_DATA_FLOAT))],
        )?;
        let inputs = [
            (CUDNN_ATTR_OPERATION_MATMUL_DESC, Part(&sums)),
            (CUDNN_ATTR_OPERATION_MATMUL_ADESC, Part(&a.descriptor)),
            (CUDNN_ATTR_OPERATION_MATMUL_BDESC, Part(&b.descriptor)),
        ];
        self.operation(
            CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
            &inputs,
            (CUDNN_ATTR_OPERATION_MATMUL_CDESC, to),
        )
    }

    /// One virtual `f32` for each row.
    pub fn reduce_rows(&mut self, mode: cudnnReduceTensorOp_t, rows: &Tensor) -> Answer<Tensor> {
        let settings = [
            (CUDNN_ATTR_REDUCTION_OPERATOR, Value::ReductionMode(mode)),
            (CUDNN_ATTR_REDUCTION_COMP_TYPE, DataType(CUDNN_DATA_FLOAT)),
        ];
        let function = self
            .cudnn
            .describe(CUDNN_BACKEND_REDUCTION_DESCRIPTOR, &settings)?;
        let inputs = [
            (CUDNN_ATTR_OPERATION_REDUCTION_DESC, Part(&function)),
            (CUDNN_ATTR_OPERATION_REDUCTION_XDESC, Part(&rows.descriptor)),
        ];
        let [a, b, c, _] = rows.form.shape;
        let to = To::Virtual(Form::row_major(Format::F32, [a, b, c, 1]));
        self.operation(
            CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
            &inputs,
            (CUDNN_ATTR_OPERATION_REDUCTION_YDESC, to),
        )
    }

    /// A virtual view, of this type, with the last two axes exchanged.
    pub fn transpose(&mut self, matrices: &Tensor, of: cudnnDataType_t) -> Answer<Tensor> {
        let inputs = [(
            CUDNN_ATTR_OPERATION_RESHAPE_XDESC,
            Part(&matrices.descriptor),
        )];
        let to = To::Virtual(matrices.form.transposed().with_type(of));
        self.operation(
            CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
            &inputs,
            (CUDNN_ATTR_OPERATION_RESHAPE_YDESC, to),
        )
    }

    pub fn finish(self) -> Answer<Arc<Descriptor>> {
        let attributes = [
            (CUDNN_ATTR_OPERATIONGRAPH_OPS, Parts(&self.operations)),
            (
                CUDNN_ATTR_OPERATIONGRAPH_HANDLE,
                Value::Handle(*self.cudnn.handle),
            ),
        ];
        self.cudnn
            .describe(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, &attributes)
    }
}
