//! A KV page is exported layer by layer, but a trip to the device costs far more than its bytes. So the first
//! layer to ask fetches the page for every layer of its kind, pooled or not.

use std::ops::Range;
use std::sync::{Arc, Weak};

use riffle_ops::Result;

use crate::memory::Memory;
use crate::recorder::Recorder;

/// One layer's part of the KV cache.
pub struct PageStore {
    pub memory: Memory,
    pub pages: usize,
    pub page_words: usize,
    pub is_pooled: bool,
}

#[derive(Default)]
pub struct Exports {
    /// Each layer's store, and where its part of the held page is in `words`.
    stores: Vec<(Weak<PageStore>, Range<usize>)>,
    /// The page that is in `words`, and whether it is from the shared pool.
    held: Option<(usize, bool)>,
    words: Vec<u32>,
}

impl Exports {
    pub fn add(&mut self, store: &Arc<PageStore>) {
        self.stores.retain(|(store, _)| store.strong_count() > 0);
        self.stores.push((Arc::downgrade(store), 0..0));
        self.forget();
    }

    /// Drops the held page. Anything that writes to a page must call this.
    pub fn forget(&mut self) {
        self.held = None;
    }

    pub fn export(
        &mut self,
        recorder: &mut Recorder,
        wanted: &Arc<PageStore>,
        page: usize,
        out: &mut [u8],
    ) -> Result<()> {
        if self.held != Some((page, wanted.is_pooled)) {
            self.forget();
            for (store, place) in &mut self.stores {
                if let Some(store) =
                    store.upgrade().filter(|store| store.is_pooled == wanted.is_pooled && page < store.pages)
                {
                    *place = recorder
                        .request(&store.memory, page * store.page_words..(page + 1) * store.page_words);
                }
            }
            recorder.receive(|inbox| inbox.clone_into(&mut self.words))?;
            self.held = Some((page, wanted.is_pooled));
        }
        let is_wanted = |(store, _): &&(Weak<PageStore>, _)| store.as_ptr() == Arc::as_ptr(wanted);
        let (_, place) = self.stores.iter().find(is_wanted).expect("the pages are this back end's");
        assert!(page < wanted.pages, "there is no page {page}");
        out.copy_from_slice(bytemuck::cast_slice(&self.words[place.clone()]));
        Ok(())
    }
}
