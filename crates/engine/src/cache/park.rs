//! Keeps conversations while there is no model to hold their pages.

use std::collections::HashMap;

use riffle_model::Model;

use super::point::{Point, Role};
use super::{Cache, World};

impl Cache {
    /// Of the points that are not on disk, keeps the best that fit in the snapshots' budget together
    /// with a copy of their pages. The model and those copies are then within the plan at once.
    pub fn park(&mut self, world: &mut World) {
        self.sort_best_first(world.now);
        let mut copies: HashMap<u32, Vec<u8>> = HashMap::new();
        let mut room = self.snapshots.budget();
        let mut index = 0;
        while let Some(point) = self.points.get(index) {
            let new_pages = point.pages.iter().filter(|page| !copies.contains_key(page)).count();
            let bytes = self.snapshots.bytes_each() + new_pages * self.page_buffer.len();
            if point.role == Role::Spare || bytes > room || self.is_on_disk(point) {
                self.remove(index);
                continue;
            }
            copies.extend(point.pages.iter().map(|&page| (page, Vec::new())));
            room -= bytes;
            index += 1;
        }
        self.snapshots.shrink();
        if let Some(tier) = &mut self.tier {
            tier.shrink();
        }
        let exported = copies.iter_mut().try_for_each(|(&page, bytes)| {
            bytes.resize(self.page_buffer.len(), 0);
            world.model.export_page(page, bytes)
        });
        match exported {
            Ok(()) => self.parked.extend(copies),
            Err(error) => {
                tracing::warn!("the cache is dropped with the model: {error}");
                self.forget_resident();
            }
        }
    }

    pub fn forget_resident(&mut self) {
        (0..self.points.len()).rev().for_each(|index| self.remove(index));
        self.snapshots.shrink();
    }

    pub fn unpark(&mut self, model: &mut dyn Model) {
        for (page, bytes) in std::mem::take(&mut self.parked) {
            model.import_page(&bytes, page);
        }
    }

    fn is_on_disk(&self, point: &Point) -> bool {
        self.tier.as_ref().is_some_and(|tier| {
            (0..tier.blobs(point.len())).all(|index| tier.has(&tier.blob(&point.chain, point.len(), index).0))
        })
    }
}
