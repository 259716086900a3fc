//! A median, and how far it can be trusted.

/// The median of some values, which were drawn independently.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub median: f64,
    /// Holds the true median 95 times in 100. Fewer than six values give none.
    pub interval: Option<[f64; 2]>,
}

impl Estimate {
    /// There must be at least one value.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Estimate {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Estimate {
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            interval: outliers(values.len()).map(|cut| [values[cut], values[last - cut]]),
        }
    }
}

/// How many of `count` sorted values may be left out at each end. The number below the true median
/// is binomial, so this is the largest number that it stays within with a probability of 2.5% or less.
fn outliers(count: usize) -> Option<usize> {
    let (mut exactly, mut at_most) = (0.5f64.powi(count as i32), 0.0);
    let unlikely = (0..count).take_while(|below| {
        at_most += exactly;
        exactly *= (count - below) as f64 / (below + 1) as f64;
        at_most <= 0.025
    });
    unlikely.last()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_that_of_the_sign_test() {
        let interval = |count: u32| Estimate::of((1..=count).map(f64::from)).interval;
        assert_eq!(interval(5), None);
        assert_eq!(interval(6), Some([1.0, 6.0]));
        assert_eq!(interval(20), Some([6.0, 15.0]));
        assert_eq!(interval(100), Some([40.0, 61.0]));
    }
}
