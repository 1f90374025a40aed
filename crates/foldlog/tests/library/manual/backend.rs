use foldlog::summarizer::Extractive;
use foldlog::{BoxError, Config, Dialect, Json, Store};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let store = Store::open("foldlog.db").await?;
    let config = Config::new(Dialect::Anthropic, "claude-haiku-4-5").with_context_limit(12_000);
    let session = store.open_or_create("parcel", config).await?;

    for question in ["Where is my parcel?", "And now?", "Any news?", "Is it there yet?"] {
        session.append([Dialect::Anthropic.user_message(question)]).await?;
        let request = session.prepare(&Extractive).await?; // checks the budget, compacts if due
        let reply = call_the_provider(request.body()).await?;
        session.record(&request, reply).await?; // the reply's items and its usage, in one append

        if let Some(Ok(compacted)) = request.compaction() {
            let audit = session.audit(compacted.seq).await?;
            let lost: Vec<_> = audit.lost.iter().map(|fact| &fact.text).collect();
            println!("replaced {} items and lost {lost:?}", audit.replaced.len());
        }
    }
    Ok(())
}

/// Stands in for your own HTTP client.
async fn call_the_provider(body: &Json) -> Result<String, BoxError> {
    let text = format!("On truck TRK-{}. {}", body.as_str().len(), "It is on its way. ".repeat(250));
    Ok(format!(r#"{{"content":[{{"type":"text","text":"{text}"}}],"stop_reason":"end_turn"}}"#))
}
