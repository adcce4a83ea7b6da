use plimsoll::nn::Linear;
use plimsoll::{
    Adam, Error, Layer, Optimizer, Parameter, Tensor, Trainer, TrainerOptions, loss, no_grad,
};

use crate::support::{device, live, message, tensor, values};

#[test]
fn a_second_backward_is_a_typed_error() {
    let weight = Parameter::new(&tensor(1, &[3], &device())).unwrap();
    let hidden = weight.tensor().tanh().unwrap();
    hidden.sum().unwrap().backward().unwrap();
    assert!(matches!(
        hidden.mean().unwrap().backward(),
        Err(Error::GraphFreed)
    ));
    assert!(message(weight.tensor().backward()).contains("one number"));
}

#[test]
fn a_graph_keeps_only_what_its_rules_read_and_backward_frees_that() {
    const BYTES: usize = 4096;
    let device = device();
    let weight = Parameter::new(&tensor(1, &[BYTES / 4], &device)).unwrap();
    let before = live(&device);
    let shifted = ((weight.tensor() + 1.0).unwrap() * 2.0).unwrap();
    let loss = shifted.tanh().unwrap().sum().unwrap();
    drop(shifted);
    assert_eq!(
        (live(&device) - before) / BYTES,
        1,
        "only tanh's output is saved"
    );
    drop(loss.backward().unwrap());
    assert_eq!((live(&device) - before) / BYTES, 0);
}

#[test]
fn no_grad_and_detach_cut_the_graph() {
    let weight = Parameter::new(&tensor(1, &[3], &device())).unwrap();
    for cut in [
        no_grad(|| weight.tensor().square()).unwrap(),
        weight.tensor().detach(),
    ] {
        assert!(
            cut.sum()
                .unwrap()
                .backward()
                .unwrap()
                .get(&weight)
                .is_none()
        );
    }
}

#[test]
fn a_long_chain_neither_runs_nor_drops_by_recursion() {
    let weight = Parameter::new(&Tensor::ones(&[], &device()).unwrap()).unwrap();
    let chain = || {
        (0..100_000)
            .try_fold(weight.tensor(), |x, _| x.reshape(&[]))
            .unwrap()
    };
    drop(chain());
    assert_eq!(
        values(&chain().backward().unwrap().get(&weight).unwrap()),
        [1.0]
    );
}

#[test]
fn an_update_leaves_earlier_values_of_a_parameter_alone() {
    let weight = Parameter::new(&tensor(1, &[3], &device())).unwrap();
    let (held, before) = (weight.tensor(), values(&weight.tensor()));
    let mut optimizer = Optimizer::new(Adam::new(0.1), &weight).unwrap();
    optimizer
        .step(&held.sum().unwrap().backward().unwrap())
        .unwrap();
    assert_eq!(values(&held), before);
    assert_ne!(values(&weight.tensor()), before);
}

#[test]
fn minimize_moves_only_its_own_optimizer() {
    let device = device();
    let [first, second] = [(); 2].map(|()| Linear::new(3, 3, &device).unwrap());
    let before = [&first, &second].map(|layer| values(&layer.weight.tensor()));
    let mut trainer = Trainer::new(&device, TrainerOptions::default()).unwrap();
    let [for_first, _] =
        [&first, &second].map(|layer| trainer.optimizer(Adam::default(), layer).unwrap());
    let batch = tensor(1, &[4, 3], &device);
    let step = trainer.step(&batch, |step, x| {
        step.minimize(
            &for_first,
            [("loss", loss::mse(&second.forward(&first.forward(x)?)?, x)?)],
        )
    });
    step.unwrap();
    assert_ne!(values(&first.weight.tensor()), before[0]);
    assert_eq!(values(&second.weight.tensor()), before[1]);
}
