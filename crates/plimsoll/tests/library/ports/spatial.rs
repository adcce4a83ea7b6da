use plimsoll::{GridSampling, nn::*, prelude::*};

#[model]
impl Model {
    pub fn new(classes: usize, dev: &Device) -> Result<Self> {
        let theta = Linear::new(4 * 4 * 4, 6, dev)?;
        init::constant(&theta.weight, 0.0)?;
        let identity = Tensor::from_slice(&[1.0, 0.0, 0.0, 0.0, 1.0, 0.0], &[6], dev)?;
        theta.bias.iter().try_for_each(|bias| bias.set(&identity))?;
        Ok(Self {
            look: Conv2d::new(1, 4, 5, dev)?,
            theta,
            conv: Conv2d::new(1, 6, 3, dev)?,
            head: Linear::new(6 * 5 * 5, classes, dev)?,
        })
    }

    fn align(&self, x: &Tensor) -> Result<Tensor> {
        let seen = x.apply(&self.look)?.max_pool2d(2)?.relu()?.flatten(1, -1);
        let theta = seen.apply(&self.theta)?.reshape(&[INFER, 2, 3])?;
        let grid = theta.affine_grid(x.shape(), false)?;
        x.grid_sample(&grid, GridSampling::default())
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.align(x).apply(&self.conv)?.max_pool2d(2)?.relu()?;
        x.flatten(1, -1).apply(&self.head)?.log_softmax(1)
    }

    pub fn loss(&self, images: &Tensor, labels: &Tensor) -> Result<Tensor> {
        loss::nll(&self.forward(images)?, labels)
    }
}
