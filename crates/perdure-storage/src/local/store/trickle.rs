//! Sends a checkpoint's large values to the disk little by little, while they are being written.
//!
//! Left to the final sync, they would take the whole disk for as long as that lasts, and the log
//! would wait. This is only a hint to the system, so its errors do not matter.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

const STRIDE: u64 = 2 << 20;
const PAUSE: Duration = Duration::from_millis(2);

pub(super) struct Trickle {
    folder: PathBuf,
    unsent: u64,
    /// The newest file's number, and how much of it has been sent.
    sent: (u64, u64),
}

impl Trickle {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, unsent: 0, sent: (0, 0) }
    }

    pub fn after_write(&mut self, bytes: usize) {
        self.unsent += bytes as u64;
        if self.unsent >= 4 * STRIDE {
            self.unsent = 0;
            let _ = self.send();
        }
    }

    fn send(&mut self) -> io::Result<()> {
        let names = fs::read_dir(&self.folder)?.flatten().map(|entry| entry.file_name());
        let newest = names.filter_map(|name| name.to_str()?.parse().ok()).max().unwrap_or(0);
        let file = File::open(self.folder.join(newest.to_string()))?;
        if newest != self.sent.0 {
            self.sent = (newest, 0);
        }
        while self.sent.1 + STRIDE <= file.metadata()?.len() {
            #[cfg(target_os = "linux")]
            rustix::fs::fadvise(
                &file,
                self.sent.1,
                STRIDE.try_into().ok(),
                rustix::fs::Advice::DontNeed,
            )?;
            std::thread::sleep(PAUSE);
            self.sent.1 += STRIDE;
        }
        Ok(())
    }
}
