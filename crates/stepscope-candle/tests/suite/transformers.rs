//! The spans that candle-transformers has in its models.

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config};
use stepscope_tests::record;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const PASSES: u64 = 3;
const LAYERS: u64 = 2;

#[test]
fn each_span_of_a_bert_model_is_one_range_for_each_call() {
    let recorded = record(
        |child| child,
        || {
            tracing_subscriber::registry().with(stepscope::tracing::layer()).init();
            let config = Config {
                vocab_size: 16,
                hidden_size: 8,
                num_hidden_layers: LAYERS as usize,
                num_attention_heads: 2,
                intermediate_size: 8,
                ..Config::default()
            };
            let bert = BertModel::load(VarBuilder::zeros(DType::F32, &Device::Cpu), &config).unwrap();
            let bert = stepscope_candle::model(bert);
            let tokens = Tensor::zeros((1, 4), DType::U32, &Device::Cpu).unwrap();
            for _ in stepscope::steps(0..PASSES) {
                bert.forward_with(|bert| bert.forward(&tokens, &tokens, None)).unwrap();
            }
        },
    );
    for (path, calls_per_pass) in [
        ("model", 1),
        ("model/embeddings", 1),
        ("model/encoder", 1),
        ("model/encoder/layer", LAYERS),
        ("model/encoder/layer/attn/self-attn/linear", 3 * LAYERS),
        ("model/encoder/layer/attn/self-attn/softmax", LAYERS),
        ("model/encoder/layer/inter/hidden-act", LAYERS),
    ] {
        let range = recorded.range(&format!("iteration/model.forward/{path}"));
        assert_eq!(range.calls, PASSES * calls_per_pass, "{path}");
    }
}
