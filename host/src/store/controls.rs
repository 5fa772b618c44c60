//! What an operator has asked of a source. It is stored, so it outlasts a restart and reaches any node.

use anyhow::Result;

use super::Store;
use super::sql::values;

pub struct Control {
    pub source: String,
    pub is_paused: bool,
    pub wants_poll: bool,
}

impl Store {
    /// Those of the sources that have any.
    pub async fn controls(&self) -> Result<Vec<Control>> {
        let sql = "SELECT source, is_paused, wants_poll FROM controls";
        let rows = self.transact(|database| database.all(sql, &[])).await?;
        Ok(rows
            .into_iter()
            .map(|(source, is_paused, wants_poll)| Control {
                source,
                is_paused,
                wants_poll,
            })
            .collect())
    }

    pub async fn set_paused(&self, source: &str, is_paused: bool) -> Result<()> {
        self.set_control(source, "is_paused", is_paused).await
    }

    pub async fn set_wants_poll(&self, source: &str, wants_poll: bool) -> Result<()> {
        self.set_control(source, "wants_poll", wants_poll).await
    }

    async fn set_control(&self, source: &str, column: &'static str, value: bool) -> Result<()> {
        let source = source.to_owned();
        self.transact(move |database| {
            let sql = format!("INSERT INTO controls (source, {column}) VALUES (?1, ?2) ON CONFLICT (source) DO UPDATE SET {column} = ?2");
            database.execute(&sql, values![source, value])?;
            database.execute("DELETE FROM controls WHERE source = ?1 AND is_paused = 0 AND wants_poll = 0", values![source])
        })
        .await
    }
}
