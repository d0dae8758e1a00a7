//! Who holds each page of keys and values.

use std::collections::HashMap;

use crate::disk::Key;
use crate::pool::Pool;

pub struct Pages {
    free: Pool,
    uses: Vec<Uses>,
    /// The one page that stands for each full page of tokens. Whoever holds it holds those before it.
    named: HashMap<Key, u32>,
    /// Pages that some running request holds.
    running: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Uses {
    requests: u32,
    points: u32,
    /// Those of `points` that end in this page.
    tips: u32,
    name: Option<Key>,
}

impl Pages {
    pub fn new(total: usize) -> Self {
        Self { free: Pool::new(total), uses: vec![Uses::default(); total], named: HashMap::new(), running: 0 }
    }

    pub fn total(&self) -> usize {
        self.uses.len()
    }

    pub fn free(&self) -> usize {
        self.free.free()
    }

    pub fn running(&self) -> usize {
        self.running
    }

    pub fn is_running(&self, page: u32) -> bool {
        self.uses[page as usize].requests > 0
    }

    /// Whether some point goes on beyond this page.
    pub fn is_continued(&self, page: u32) -> bool {
        let uses = &self.uses[page as usize];
        uses.points > uses.tips
    }

    pub fn find(&self, key: &Key) -> Option<u32> {
        self.named.get(key).copied()
    }

    /// A free page, for a request.
    pub fn take(&mut self) -> Option<u32> {
        self.free.take().inspect(|&page| self.hold(page))
    }

    pub fn hold(&mut self, page: u32) {
        self.running += usize::from(!self.is_running(page));
        self.uses[page as usize].requests += 1;
    }

    pub fn release(&mut self, page: u32) {
        self.uses[page as usize].requests -= 1;
        self.running -= usize::from(!self.is_running(page));
        self.free_if_unused(page);
    }

    /// Names a request's full page. If another has that name, the request gets that one instead.
    pub fn share(&mut self, page: &mut u32, key: Key) {
        let named = *self.named.entry(key).or_insert(*page);
        self.uses[named as usize].name = Some(key);
        self.hold(named);
        self.release(std::mem::replace(page, named));
    }

    pub fn add_point(&mut self, pages: &[u32]) {
        pages.iter().for_each(|&page| self.uses[page as usize].points += 1);
        self.uses[pages[pages.len() - 1] as usize].tips += 1;
    }

    /// Takes a point's last page from it.
    pub fn pop_point(&mut self, pages: &mut Vec<u32>) {
        let Some(last) = pages.pop() else { return };
        self.uses[last as usize].points -= 1;
        self.uses[last as usize].tips -= 1;
        self.free_if_unused(last);
        if let Some(&tip) = pages.last() {
            self.uses[tip as usize].tips += 1;
        }
    }

    fn free_if_unused(&mut self, page: u32) {
        let uses = &mut self.uses[page as usize];
        if uses.requests == 0 && uses.points == 0 {
            if let Some(name) = uses.name.take() {
                self.named.remove(&name);
            }
            self.free.put_back(page);
        }
    }

    #[cfg(test)]
    pub fn audit(&self, requests: &[&[u32]], points: &[&[u32]]) {
        let mut uses = vec![Uses::default(); self.total()];
        requests.iter().copied().flatten().for_each(|&page| uses[page as usize].requests += 1);
        points.iter().copied().flatten().for_each(|&page| uses[page as usize].points += 1);
        points.iter().for_each(|pages| uses[pages[pages.len() - 1] as usize].tips += 1);
        self.named.iter().for_each(|(&key, &page)| uses[page as usize].name = Some(key));
        assert_eq!(uses, self.uses);
        assert_eq!(self.running, uses.iter().filter(|uses| uses.requests > 0).count());
        assert_eq!(self.free(), uses.iter().filter(|&uses| *uses == Uses::default()).count());
    }
}
