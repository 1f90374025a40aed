use foldlog::{BoxError, Session};
use foldlog_models::{CancellationToken, Client};

async fn ask(client: &Client, session: &Session, question: &str) -> Result<String, BoxError> {
    client.find_limits(session).await?;
    let dialect = session.dialect().await?;
    session.append([dialect.user_message(question)]).await?;
    // This prepares, sends, retries and records.
    let reply = client.reply(session, &CancellationToken::new()).await?;
    Ok(reply.text_and_calls(dialect).0)
}
