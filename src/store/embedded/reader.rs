//! A reader's side: a device's standing, and pages of an inbox.

use ringgate_protocol::{Cid, Id, Seq};

use super::engine::View;
use super::{Shared, keys, records};
use crate::ledger::{DeviceKey, Entry, Epoch, Outcome, Page, PageRange, Read, Standing};
use crate::store::{Error, Reader};

#[derive(Clone)]
pub struct EmbeddedReader {
    pub(super) engine: Shared,
    pub(super) epoch: Epoch,
}

impl Reader for EmbeddedReader {
    fn read(&self, read: &Read) -> Result<Outcome, Error> {
        self.engine.view(|view| match *read {
            Read::Standing { ticket, ref device } => {
                Ok(Outcome::Standing { ticket, standing: Some(view.standing(device, self.epoch)?) })
            }
            Read::Page { ticket, ref range } => Ok(Outcome::Page { ticket, page: Some(view.page(range)?) }),
        })
    }
}

impl View<'_> {
    pub(super) fn head(&self, user: &Id) -> Result<Seq, Error> {
        Ok(Seq(self.get::<records::InboxHead>(&keys::inbox_head(user))?.unwrap_or_default().seq))
    }

    pub(super) fn last_cid(&self, device: &DeviceKey) -> Result<Cid, Error> {
        Ok(Cid(self.get::<records::LastCid>(&keys::last_cid(device))?.unwrap_or_default().cid))
    }

    fn standing(&self, device: &DeviceKey, epoch: Epoch) -> Result<Standing, Error> {
        let saved = self.get::<records::Cursor>(&keys::cursor(device))?;
        let cursor = saved.filter(|saved| saved.epoch == epoch.0).map(|saved| Seq(saved.seq));
        Ok(Standing { epoch, head: self.head(&device.user)?, last_cid: self.last_cid(device)?, cursor })
    }

    fn page(&self, range: &PageRange) -> Result<Page, Error> {
        let &PageRange { ref user, after, through, max_entries, max_bytes } = range;
        let mut stored = self.range(keys::entry(user, after.next()), keys::entry(user, through));
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for seq in (after.next().0..=through.0).map(Seq).take(max_entries) {
            // Nothing expires from this store, so a hole is damage and must not pass for expiry.
            let found = stored.next().map(fjall::Guard::into_inner).transpose()?;
            let (_, value) = (found.filter(|(key, _)| **key == keys::entry(user, seq)))
                .ok_or_else(|| Error::Damaged(format!("entry {} of {:?}'s inbox is missing", seq.0, user.as_str())))?;
            let message = self.message(&records::decode(&value)?)?;
            bytes += message.len();
            entries.push(Entry { seq, message });
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(Page { after, through, entries })
    }
}
