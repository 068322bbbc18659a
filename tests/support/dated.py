"""Sentences with the dates that are added to them when they are said on `MONDAY`."""

from datetime import UTC, datetime

MONDAY = datetime(2026, 3, 2, 12, tzinfo=UTC)

DATED = """
I saw the GP yesterday (2026-03-01).
Yesterday (2026-03-01) Tom called, and I call back tomorrow morning (2026-03-03).
dentist tmrw (2026-03-03) at 3, gym yday (2026-03-01), pub tonight (2026-03-02)
It is due TODAY (2026-03-02)!
We fly the day after tomorrow (2026-03-04).
I slept badly last night (2026-03-01).
Yesterday’s (2026-03-01) meeting ran late.
My exam is next Friday (2026-03-06).
party next fri (2026-03-06), and another next sat (2026-03-07) at 8
I quit last Thursday (2026-02-26).
It's on Friday next week (2026-03-13).
We met last week on Tuesday (2026-02-24).
I start this coming Monday (2026-03-09).
I saw her last week (week of 2026-02-23).
It's next week (week of 2026-03-09).
I'm off the week after next (week of 2026-03-16).
I moved last month (2026-02), and I marry next year (2027).
We met last June (2025-06).
I ran a race last weekend (weekend of 2026-02-28).
I stopped smoking two years ago (2024).
broke my arm 2 wks ago (week of 2026-02-16)
I joined 3 months ago (2025-12).
My lease ends in 3 days (2026-03-05).
I'm getting married in two months (2026-05).
Ask again a week from today (week of 2026-03-09).
I have run every day since last Friday (2026-02-27).
Assistant: I booked your table for tomorrow (2026-03-03).
我昨天 (2026-03-01)去看了医生。
我下周五 (2026-03-13)去上海，后天 (2026-03-04)先去北京。
我们下周 (week of 2026-03-09)一起吃饭。
我上个月 (2026-02)搬家了，三年前 (2023)结的婚。
我三天后 (2026-03-05)要出差。
这周末 (weekend of 2026-03-07)我要搬家。
我前年 (2024)毕业。
昨日 (2026-03-01)病院に行きました。
来週の金曜日 (2026-03-13)に引っ越します。
来週 (week of 2026-03-09)一緒に行きます。
3日前 (2026-02-27)に猫を飼い始めた。
一昨年 (2024)結婚して、来年 (2027)家を買います。
2週間後 (week of 2026-03-16)に試験があります。
Ayer (2026-03-01) fui al médico.
Mañana (2026-03-03) por la mañana tengo cita.
Me caí esta mañana (2026-03-02) y me operan pasado mañana (2026-03-04).
Me mudé hace dos años (2024).
Empiezo el próximo viernes (2026-03-06).
Lo compré la semana pasada (week of 2026-02-23).
Ich war gestern (2026-03-01) beim Arzt.
Heute Morgen (2026-03-02) war ich laufen.
Morgen (2026-03-03) fliege ich nach Rom.
Ich bin vor zwei Jahren (2024) umgezogen.
Ich habe in drei Tagen (2026-03-05) eine Prüfung.
Nächsten Freitag (2026-03-06) ziehe ich um.
Ich war letzte Woche (week of 2026-02-23) krank.
J'ai vu le médecin hier (2026-03-01).
Je pars après-demain (2026-03-04), ou vendredi prochain (2026-03-06).
J’ai déménagé l’année dernière (2025).
Je me suis marié il y a trois ans (2023).
Je commence dans 2 semaines (week of 2026-03-16).
""".strip().splitlines()
