//! What `log.csv` and `curves.svg` show of each measurement.

use traxel::trainer::Measurement;
use traxel_files::run::Panel;

use crate::settings::Settings;

const HEADER: &str = "train_loss,test_loss,train_acc,test_acc,train_bareloss,train_L2,\
    test_bareloss,test_L2,L2_t,learning_rate,width,batch_size,step\n";

type Line = (&'static str, fn(&Measurement) -> f64);

/// A title, whether the axis is logarithmic where it can be, and the lines.
const PANELS: [(&str, bool, &[Line]); 4] = [
    (
        "loss, without L2",
        true,
        &[("training batch", |m| m.train_bare_loss), ("test", |m| m.test_bare_loss)],
    ),
    ("accuracy", false, &[("training batch", |m| m.train_accuracy), ("test", |m| m.test_accuracy)]),
    ("learning rate", false, &[("", |m| m.learning_rate.into())]),
    ("L2", true, &[("", |m| m.l2)]),
];

pub fn panels(measurements: &[Measurement]) -> [Panel; 4] {
    let line = |(name, value): &Line| {
        ((*name).into(), measurements.iter().map(|m| [m.step as f64, value(m)]).collect())
    };
    PANELS.map(|(title, logarithmic, lines)| Panel {
        title: title.into(),
        logarithmic,
        lines: lines.iter().map(line).collect(),
    })
}

#[derive(Default)]
pub struct Log {
    /// The width and the batch.
    constants: String,
}

impl Log {
    pub fn new(settings: &Settings) -> Self {
        Self { constants: format!("{},{}", settings.network.logged_width(), settings.batch) }
    }

    pub fn text(&self, measurements: &[Measurement]) -> String {
        HEADER.to_owned() + &String::from_iter(measurements.iter().map(|it| self.row(it)))
    }

    /// Each number has the digits that an f32 needs.
    pub fn row(&self, it: &Measurement) -> String {
        let (train, test) = (it.train(), it.test());
        let numbers = [
            train.loss,
            test.loss,
            train.accuracy,
            test.accuracy,
            it.train_bare_loss,
            it.squares,
            it.test_bare_loss,
            it.squares,
            it.l2,
            it.learning_rate.into(),
        ];
        let numbers = numbers.map(|number| format!("{:?}", number as f32)).join(",");
        format!("{numbers},{},{}\n", self.constants, it.step)
    }
}
