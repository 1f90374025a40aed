use foldlog::{Mode, Result, Session};

async fn compact(session: &Session, ask: impl AsyncFn(String) -> Option<String>) -> Result<()> {
    let compaction = session.begin_compaction(Mode::Manual).await?;
    match ask(compaction.request().prompt()).await {
        Some(reply) => compaction.commit(reply, "my-model").await.map(drop),
        None => compaction.fail("the model did not answer", None).await,
    }
}
