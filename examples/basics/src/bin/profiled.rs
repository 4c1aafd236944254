//! `#[profiled]` on a function and on an `impl` block: a line is fitted by gradient descent.

use stepscope::profiled;

#[profiled(color_id = 1, payload = count)]
fn sample_points(count: u16) -> Vec<(f32, f32)> {
    (0..count).map(|i| f32::from(i) / f32::from(count)).map(|x| (x, 3.0 * x)).collect()
}

struct Line {
    slope: f32,
}

#[profiled(level = second)]
impl Line {
    fn compute_gradient(&self, points: &[(f32, f32)]) -> f32 {
        points.iter().map(|(x, y)| (self.slope * x - y) * x).sum::<f32>() / points.len() as f32
    }

    fn apply_gradient(&mut self, gradient: f32) {
        self.slope -= 0.5 * gradient;
    }
}

fn main() {
    let mut line = Line { slope: 0.0 };
    for _ in 0..100 {
        let _step = stepscope::step();
        let gradient = line.compute_gradient(&sample_points(10_000));
        line.apply_gradient(gradient);
    }
    println!("slope {:.3}", line.slope);
}
