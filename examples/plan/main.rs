//! Plans a training step of Llama 3 with 8 B weights on H100s, none of which need be there, and
//! prints its memory and collectives. Weights, gradients and Adam's moments are in f32 and fully
//! sharded, and the products are in bf16.

#[cfg(test)]
mod tests;

use anyhow::Result;
use clap::Parser;
use serde_json::json;
use traxel::explain::Explanation;
use traxel::language::{Block, Decoder, LoadOptions};
use traxel::layers::cross_entropy;
use traxel::optim::{self, Optimizer};
use traxel::sharding::{Mesh, Rules, device_put};
use traxel::{DType, Gpu, Tensor, checkpoint, eval_shape, grad_mut, jit, planning_for, scan, tree};

/// Plans a step of Llama 3 8B
#[derive(Parser)]
struct Flags {
    /// How many copies of the model there are. With one for each host, only gradients cross the
    /// network
    #[arg(long, default_value_t = 1)]
    copies: usize,
    /// The GPUs that share each copy
    #[arg(long, default_value_t = 8)]
    shards: usize,
    /// The sequences on each GPU
    #[arg(long, default_value_t = 2)]
    batch: usize,
    /// The tokens in each
    #[arg(long, default_value_t = 4096)]
    length: usize,
    #[arg(long, default_value = "h100")]
    gpu: Gpu,
}

/// The model without its blocks, and those stacked, so that one is compiled.
fn placeholders() -> Result<(Decoder, Block)> {
    let config = json!({
        "model_type": "llama",
        "vocab_size": 128256,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000,
    });
    let mut ends = Decoder::placeholders(&config.to_string(), &LoadOptions::new())?;
    ends.dtype = DType::Bf16;
    let blocks = std::mem::take(&mut ends.layers);
    let stacked = |leaf: &Tensor| {
        Tensor::placeholder([&[blocks.len()], &leaf.shape()[..]].concat(), leaf.dtype())
    };
    Ok((ends, tree::map(&blocks[0], stacked)))
}

fn plan(flags: &Flags) -> Result<Explanation> {
    let mesh = Mesh::new([("copy", flags.copies), ("shard", flags.shards)])?;
    let rules = Rules::new(&mesh)
        .with(["1.*", "*.embed_tokens.*", "*.lm_head.*"], (.., "shard"))
        .with("*", "shard");
    let rows = mesh.sharding(["copy", "shard"]);

    let model = device_put(&placeholders()?, &rules);
    let optimizer = optim::adamw(3e-4, 0.1);
    let moments = eval_shape(|model| optimizer.init(&model), model.clone())?;
    let shape = [
        flags.batch.saturating_mul(mesh.size()),
        flags.length.saturating_add(1),
    ];
    let tokens = device_put(&Tensor::placeholder(shape, DType::I32), &rows);

    // The backward pass runs each block again, and gathers its weights again.
    let block =
        checkpoint(|(block, x): (Block, Tensor)| device_put(&block.forward(x, None), &rows));
    let step = jit(
        |(mut model, mut moments, tokens): ((Decoder, Block), _, Tensor)| {
            let (loss, gradients) = grad_mut(&mut model, |(ends, blocks)| {
                let x = device_put(&ends.embed(&tokens.slice(1, ..-1)), &rows);
                let x = scan(x, blocks.clone(), |x, own| (block((own, x)), ())).0;
                let logits = ends.head(&ends.norm.forward(&x));
                cross_entropy(&device_put(&logits, &rows), &tokens.slice(1, 1..))
            });
            optimizer.apply(&mut model, &mut moments, device_put(&gradients, &rules));
            (model, moments, loss)
        },
    );
    Ok(planning_for(flags.gpu, || {
        step.donate([0, 1]).explain(&(model, moments, tokens))
    })?)
}

fn main() -> Result<()> {
    println!("{}", plan(&Flags::parse())?);
    Ok(())
}
