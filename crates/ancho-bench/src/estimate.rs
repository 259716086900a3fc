//! A median, and how far it can be trusted.

/// The median of some values, which were drawn independently.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub least: f64,
    pub median: f64,
    pub most: f64,
    /// Holds the true median 95 times in 100. Fewer than six values give none.
    pub interval: Option<[f64; 2]>,
}

impl Estimate {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Estimate> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some(Estimate {
            least: values[0],
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            most: values[last],
            interval: outliers(values.len()).map(|cut| [values[cut], values[last - cut]]),
        })
    }

    /// Whether more values could well move the median to the other side of `limit`.
    pub fn is_near(&self, limit: f64) -> bool {
        match self.interval {
            Some([low, high]) => (low..high).contains(&limit),
            None => (self.least / 1.1..self.most * 1.1).contains(&limit),
        }
    }
}

/// How many of `count` sorted values may be left out at each end. Each lies below the true median
/// as a coin falls heads, so this is the last number of heads that is no likelier than 2.5%.
fn outliers(count: usize) -> Option<usize> {
    let (mut exactly, mut at_most) = (0.5f64.powi(count as i32), 0.0);
    let unlikely = (0..count).take_while(|heads| {
        at_most += exactly;
        exactly *= (count - heads) as f64 / (heads + 1) as f64;
        at_most <= 0.025
    });
    unlikely.last()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_that_of_the_sign_test() {
        let interval = |count: u32| Estimate::of((1..=count).map(f64::from)).unwrap().interval;
        assert_eq!(interval(5), None);
        assert_eq!(interval(6), Some([1.0, 6.0]));
        assert_eq!(interval(20), Some([6.0, 15.0]));
        assert_eq!(interval(100), Some([40.0, 61.0]));
    }
}
