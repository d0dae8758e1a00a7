//! The model, or the means to load it again.

use riffle_model::{Capacity, Model, StateFormat};

use crate::panics::catch_panic;

/// Loads the same model again, with the same capacity.
pub type Reload = Box<dyn FnMut() -> Result<Box<dyn Model>, String> + Send>;

pub struct ModelSlot {
    model: Option<Box<dyn Model>>,
    reload: Option<Reload>,
    dimensions: Dimensions,
}

/// The sizes that the scheduler and the KV cache were built for, which a reloaded model must keep.
type Dimensions = (Capacity, [usize; 3]);

impl ModelSlot {
    pub fn new(model: Box<dyn Model>, reload: Option<Reload>) -> Self {
        Self { dimensions: dimensions(model.as_ref()), model: Some(model), reload }
    }

    pub fn model(&mut self) -> Option<&mut (dyn Model + 'static)> {
        self.model.as_deref_mut()
    }

    pub fn is_loaded(&self) -> bool {
        self.model.is_some()
    }

    pub fn can_release(&self) -> bool {
        self.is_loaded() && self.can_reload()
    }

    pub fn can_reload(&self) -> bool {
        self.reload.is_some()
    }

    pub fn release(&mut self) {
        self.model = None;
    }

    pub fn reload(&mut self) -> Result<&mut dyn Model, String> {
        let model = catch_panic(self.reload.as_mut().ok_or("there is no way to")?)?;
        if dimensions(model.as_ref()) != self.dimensions {
            return Err("its size has changed".into());
        }
        Ok(self.model.insert(model).as_mut())
    }
}

fn dimensions(model: &dyn Model) -> Dimensions {
    (model.capacity(), [model.vocabulary(), model.page_bytes(), model.state_size().bytes(StateFormat::Fp32)])
}
