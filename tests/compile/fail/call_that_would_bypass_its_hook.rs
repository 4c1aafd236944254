struct Net;

impl Net {
    fn forward(&self, input: f32) -> f32 {
        input
    }
}

fn main() {
    let mut model = stepscope::hooks::model(Net);
    model.forward(1.0_f32);
}
