//! The protocol's schedules are the engine's, with a template for promises.

use perdure_core::{Beginning, Key, Kind, Options, Terms};
use perdure_engine::{Cursor, Query};
use perdure_sdk::__private::{PromiseSchedule, Template};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::records::Json;
use super::request::{Data, ScheduleKind, Str, Tags, Value, check_name, required, time};
use super::search::{has_tags, limit_of};
use super::{Door, Result, misanswered, not_found};

/// Each promise has its own id under these.
const LINEAGE: [&str; 4] =
    ["resonate:origin", "resonate:branch", "resonate:parent", "resonate:prefix"];

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(borrow, rename = "promiseTags")]
    tags: &'a RawValue,
}

impl Json {
    fn schedule(
        &mut self,
        PromiseSchedule { record, created, next, last }: &PromiseSchedule,
    ) -> &mut Self {
        self.raw(record.strip_suffix('}').unwrap_or(record)).raw(r#","createdAt":"#).value(created);
        // One that is paused, or never due again, has no next time.
        self.raw(r#","nextRunAt":"#).value(next.unwrap_or(0)).optional("lastRunAt", *last).raw("}")
    }
}

impl Door<'_> {
    pub(super) async fn serve_schedule(
        &self,
        kind: ScheduleKind,
        data: &Data<'_>,
        json: &mut Json,
    ) -> Result<()> {
        if kind == ScheduleKind::Search {
            return self.search_schedules(data, json).await;
        }
        let (client, id) = (self.shared.engine.namespace(self.name)?, data.id()?);
        check_name("id", id)?;
        let schedule = match kind {
            ScheduleKind::Create => {
                let (beginning, template) = self.template(id, data)?;
                Some(
                    client
                        .create_promise_schedule(
                            id,
                            required("cron", &data.cron)?,
                            &beginning,
                            template,
                        )
                        .await?,
                )
            }
            ScheduleKind::Delete if client.delete_promise_schedule(id).await? => {
                json.raw("{}");
                return Ok(());
            }
            ScheduleKind::Get => client.promise_schedule(id).await?,
            _ => None,
        };
        json.raw(r#"{"schedule":"#)
            .schedule(&schedule.ok_or_else(|| not_found("schedule", id))?)
            .raw("}");
        Ok(())
    }

    fn template(&self, id: &str, data: &Data<'_>) -> Result<(Beginning, Template)> {
        let (pattern, timeout) = (
            required("promiseId", &data.promise_id)?,
            time("promiseTimeout", &data.promise_timeout)?,
        );
        let promise_id = pattern.replace("{{.id}}", id);
        check_name("promiseId", &promise_id)?;
        let cron = required("cron", &data.cron)?;
        check_name("cron line", cron)?;
        let mut tags = data.promise_tags.clone().unwrap_or_default();
        let mut record = Json::default();
        record
            .raw(r#"{"id":"#)
            .value(id)
            .raw(r#","cron":"#)
            .value(cron)
            .raw(r#","promiseId":"#)
            .value(pattern);
        record.raw(r#","promiseTimeout":"#).value(timeout).raw(r#","promiseTags":"#).value(&tags);
        record
            .raw(r#","promiseParam":"#)
            .value(data.promise_param.as_ref().unwrap_or(&Value::default()))
            .raw("}");

        tags.0.retain(|name, _| !LINEAGE.contains(&&**name));
        tags.0.insert(Str("resonate:schedule".into()), Str(id.to_owned().into()));
        let beginning = self.beginning(data.promise_param.as_ref(), Some(&tags), 0, false)?;
        let options = Options::of(&beginning.options);
        let terms = options.terms.as_deref().ok_or_else(misanswered)?;
        let mut labels = Json(terms.labels.strip_suffix(b"}").unwrap_or_default().into());
        LINEAGE.iter().for_each(|name| _ = labels.raw(",").value(name).raw(":").raw(Template::ID));
        let terms = Some(Terms { labels: labels.raw("}").0[..].into(), ..terms.clone() }.into());
        let record = String::from_utf8_lossy(&record.0).into_owned();
        let template =
            Template::new(promise_id, timeout, &Options { terms, ..options.clone() }, record);
        Ok((beginning, template))
    }

    async fn search_schedules(&self, data: &Data<'_>, json: &mut Json) -> Result<()> {
        let (client, limit) = (self.shared.engine.namespace(self.name)?, limit_of(data, 10)?);
        let matches = |schedule: &PromiseSchedule, tags: Option<&Tags<'_>>| {
            serde_json::from_str::<Record<'_>>(&schedule.record)
                .is_ok_and(|record| has_tags(record.tags.get().as_bytes(), tags))
        };
        let after = data.cursor.as_deref().unwrap_or_default().as_bytes();
        let after =
            Some(Cursor::Id(Key::of(Kind::Schedule, self.namespace.as_bytes(), [after, b"", b""])));
        let mut query =
            Query { after, limit: Some(limit + 1), ..Query::all(Kind::Schedule, self.namespace) };
        let mut found = Vec::new();
        while query.after.is_some() && found.len() <= limit {
            let page = *self.page(&query).await?;
            query.after = page.next;
            for id in page.rows.into_iter().map(|row| row.key.id().into_owned()) {
                let schedule = client
                    .promise_schedule(&id)
                    .await?
                    .filter(|found| matches(found, data.tags.as_ref()));
                found.extend(schedule.map(|schedule| (id, schedule)));
            }
        }
        let has_more = found.len() > limit;
        found.truncate(limit);
        json.raw(r#"{"schedules":"#).list(&found, |json, (_, schedule)| json.schedule(schedule));
        json.optional("cursor", found.last().filter(|_| has_more).map(|(id, _)| id)).raw("}");
        Ok(())
    }
}
