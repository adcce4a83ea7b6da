//! Moving between devices. Two that are opened separately are as distinct as a CPU and a GPU.

use plimsoll::memory::Usage;
use plimsoll::nn::Linear;
use plimsoll::{Adam, Device, Layer, Module, Optimizer, Parameter, Stash, Tensor, manual_seed};

use crate::support::device;

#[test]
fn a_view_keeps_its_values_and_its_gradient_comes_home() {
    let (home, away) = (device(), device());
    let values = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3], &home);
    let parameter = Parameter::new(&values.unwrap()).unwrap();
    let view = parameter
        .tensor()
        .permute(&[1, 0])
        .unwrap()
        .narrow(0, 1, 2)
        .unwrap();
    let moved = view.to_device(&away).unwrap();
    assert_eq!(moved.device(), &away);
    assert_eq!(moved.to_vec::<f32>().unwrap(), [2.0, 5.0, 3.0, 6.0]);

    let gradients = moved.square().unwrap().sum().unwrap().backward().unwrap();
    let gradient = gradients.get(&parameter).unwrap();
    assert_eq!(gradient.device(), &home);
    assert_eq!(
        gradient.to_vec::<f32>().unwrap(),
        [0.0, 4.0, 6.0, 0.0, 10.0, 12.0]
    );
}

#[test]
fn a_model_that_moves_between_steps_learns_the_same_and_leaves_nothing_behind() {
    let train = |devices: [&Device; 2]| {
        manual_seed(0);
        let model = (Linear::new(3, 2, devices[0]).unwrap(), Stash::default());
        model
            .1
            .set(&[Tensor::ones(&[1, 3], devices[0]).unwrap()])
            .unwrap();
        let mut optimizer = Optimizer::new(Adam::new(0.1), &model).unwrap();
        for device in devices {
            model.to_device(device).unwrap();
            let loss = model
                .0
                .forward(&model.1.get()[0])
                .unwrap()
                .square()
                .unwrap()
                .sum();
            optimizer.step(&loss.unwrap().backward().unwrap()).unwrap();
        }
        let [first, last] = devices.map(|device| device.allocator().stats());
        assert!(devices[0] == devices[1] || first.live == 0);
        assert_eq!(
            last.live_by(Usage::Optimizer),
            2 * last.live_by(Usage::Weights)
        );
        model.0.weight.tensor().to_vec::<f32>().unwrap()
    };
    let (home, away) = (device(), device());
    assert_eq!(train([&home, &away]), train([&home, &home]));
}

#[test]
fn a_model_that_does_not_fit_stays_whole_where_it_was() {
    let (home, away) = (device(), device());
    let model = Linear::new(3, 2, &home).unwrap();
    away.allocator().refuse_from(Some(1));
    assert!(
        model
            .to_device(&away)
            .unwrap_err()
            .out_of_memory()
            .is_some()
    );
    assert_eq!(model.weight.tensor().device(), &home);
    assert_eq!(away.allocator().stats().live, 0);
}

#[test]
fn a_mismatch_names_the_op_and_the_parameter() {
    let model = vec![Linear::new(3, 2, &device()).unwrap()];
    model.name_layers();
    let x = Tensor::ones(&[1, 3], &device()).unwrap();
    let message = model[0].forward(&x).unwrap_err().to_string();
    assert!(
        message.contains("matmul") && message.contains("parameter 0.weight"),
        "{message}"
    );
}
