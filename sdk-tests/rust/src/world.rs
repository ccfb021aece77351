//! What steps act on. The other end of these files is harness/world.py.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

pub struct World {
    pub folder: PathBuf,
    pub worker: String,
}

impl World {
    /// Records the effect, then waits for as long as the test holds it.
    pub async fn act(&self, effect: &str) -> io::Result<()> {
        let mut effects = File::options().append(true).open(self.folder.join("effects"))?;
        // One write, so that the lines of steps that run at once do not mix.
        effects.write_all(format!("{effect}\n").as_bytes())?;
        while self.folder.join(format!("hold-{effect}")).exists() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }
}
