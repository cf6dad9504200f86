import pytest

from rag_attrib.core.sources import Sources
from rag_attrib.gate.literals import Findings, LiteralCheck


def check(source, claim, question="", earlier="", evidence=None):
    code = claim.startswith("```")
    return LiteralCheck([source], question).check(claim, source if evidence is None else evidence, earlier, code)


def faults(source, claim, *more, **named):
    return [claim[start:end] for start, end in check(source, claim, *more, **named).faults]


SAME = [
    ("{'weight_kg': 2.5, 'timeout_ms': 5000}", "It weighs 2,500 g, and waits 5 seconds."),
    ('{"timeoutMs":30000} Plan(trial_days=14)', "It waits 30 seconds, and is free for 2 weeks."),
    ('{"created": 1718000000, "expiresAt": 1741185000000}', "It runs from June 10, 2024 to March 5, 2025, 2:30 PM."),
    ("The rate is 1e-4, the cap 10_000 and the sum 1.2345e+06.", "They are 0.0001, 10,000 and $1,234,500."),
    ("Die Frist endet am 31.03.2025.", "Die Frist endet am 31.03."),
    ("Зарплата от 100 000 до 150 000 рублей.", "Зарплата 100 000–150 000 ₽."),
    ("It runs at 10, 100 or 1000 Mbps.", "It supports 10/100/1000 Mbps."),
    ("See https://acme.com/help/returns-and-\nrefunds for more.", "See https://acme.com/help/returns-and-refunds."),
    ("See https://acme.com/gift_cards.", r"See https://acme.com/gift\_cards."),
    ("See https://www.acme.com/help/returns.", "See acme.com/help."),
    ("See acme.com/help/returns.", "See www.acme.com/help."),
    ("GET https://api.acme.com/users/{id}", "```sh\ncurl https://api.acme.com/users/42\n```"),
    ("https://api.acme.com/orders takes a status, such as open.", "Call `https://api.acme.com/orders?status=open`."),
    (
        "Get https://cdn.acme.com/a.pdf?Expires=1718000000&s=1",
        "It is at https://cdn.acme.com/a.pdf?Expires=1718000000&s=1",
    ),
    ("Expense ratio (percent) 0.456", "The fee is 0.46%."),
    ("§ amount_cents: 4800, weight_kg: 2.5.", "It is $48 for 2,500 grams."),
    (r"Yield was $1 2 . 4 \%$ at $25^{\circ}\mathrm{C}$.", "It was 12.4% at 25 °C."),
    (r"We used $4 \times 10^{3}$ cells and \(1{,}200\ \mathrm{g}\).", "It took 4,000 cells and 1.2 kg."),
    ("[(7, datetime.date(2024, 11, 2), datetime.time(9, 5))]", "It is on 2 November 2024, at 9:05 AM."),
    ("{'due': datetime.datetime(2026, 1, 9, 17, 30, tzinfo=datetime.timezone.utc)}", "It is due January 9 at 5:30 PM."),
    ("We have 1,500,000 users.", "There are 1.5 million users."),
    ("Revenue was $2.5bn.", "Revenue was 2,500 million dollars."),
    ("The cap is $50k.", "The cap is **$50,000**."),
    ("Figures in millions.\n| North | 16.5 |", "North made $16.5 million."),
    ("It lasts twelve months.", "It lasts 1 year."),
    ("Allow 14 days.", "Allow two weeks."),
    ("It takes half an hour.", "It takes 30 minutes."),
    ("It takes an hour and a half.", "It takes 90 minutes."),
    ("It takes 150 minutes.", "It takes 2 hours and 30 minutes."),
    ("Billed quarterly.", "You are billed every three months."),
    ("Allow 7-14 days.", "Allow 1 to 2 weeks."),
    ("Add 1½ cups.", "Add 1 1/2 cups, that is 1.5 cups."),
    ("The fee is 50 cents.", "The fee is $0.50."),
    ('{"amount_cents": 4800, "weight_kg": 2.5, "rate": 0.15}', "It is $48 for 2,500 grams, at 15%."),
    ("plan,seats,price\nPro,120,500", "Pro has 120 seats for $500."),
    ("Growth: -3.2%", "Sales fell by 3.2%."),
    ("It is -7°C.", "It is 7 degrees below zero."),
    ("Price - 5 euros", "The price is €5."),
    ("Der Tarif kostet 1.299,50 €.", "The plan costs €1,299.50."),
    ("It has 2,300,000 users.", "Es hat 2,3 Mio. Nutzer."),
    ("Vous avez quatre-vingt-dix jours.", "You have 90 days."),
    ("The fee is €1,500.", "Les frais sont de 1\u202f500 €."),
    ("Tiene treinta y un días.", "Você tem 31 dias."),
    ("Hai ventuno giorni.", "You have three weeks."),
    ("The limit is 35,000 yen.", "上限は3万5千円です。"),
    ("退货期限为三十天，运费一百二十元。", "You have 30 days, and shipping is ¥120."),
    ("会员八折。", "Members get 20% off."),
    ("Install the brix package with pip.", "Run `pip install brix`."),
    ("The fee is 25,000 won.", "요금은 2만 5천 원입니다."),
    ("Срок — сорок пять дней, залог 1 500 ₽.", "You have 45 days, and pay 1,500 rubles."),
    ("المدة ٣٠ يومًا والضمان سنتين.", "You have 30 days and 2 years of warranty."),
    ("It is valid for 10 years.", "صالحة لمدة عشر سنوات."),
    ("It closes at 17:00.", "It closes at 5 p.m."),
    ('{"Monday": "17:0-22:30"}', "On Monday it is open 5-10:30 PM."),
    ("Support is open from 8 to 18.", "Support is open from 8 AM to 6:00 PM."),
    ("Open 9am to 5pm.", "Geöffnet von 9 bis 17 Uhr."),
    ("Open 9am to 5:30pm.", "Ouvert de 9h à 17h30."),
    ("It closes at 17:30.", "下午5点半关门。"),
    ("午後5時に閉まります。", "Закрывается в 17:00."),
    ("It closes at 9 pm.", "Cierra a las 9 de la noche."),
    ("Check out by noon.", "Check out by 12 PM."),
    ("Due 2026-03-05.", "It is due on March 5th, 2026."),
    ("Fällig am 05.03.2026.", "Vence el 5 de marzo de 2026."),
    ("Due 5 March 2026.", "期限は2026年3月5日です。"),
    ("The 2026 fair runs 5-7 March.", "It opens on March 5, 2026."),
    ("It ran in 2019-20.", "It ended in 2020."),
    ("It was built in 1938.", "It dates from the late 1930s, the '30s, and so from the 1900s."),
    ("It was built on 4 May 1938.", "Es stammt aus den 1930er Jahren. Il date des années 30. 1930年代のものです。"),
    ("It dates from the 1930s.", "Es de los años 30, это 1930-е годы."),
    ("The founder is 47 years old.", "The founder is in her 40s."),
    ("Call +44 (0)20 7946 0958.", "Call 020 7946 0958 or +442079460958."),
    ("Call (555) 010-4477 24 hours a day.", "Call +1 555-010-4477."),
    ("Llame al +34 900 123 456.", "Llame al 900 123 456."),
    ("See https://www.shop.example/returns/?ref=a.", "See [returns](http://shop.example/returns) on shop.example."),
    ("Write to Help@Norvik.example.", "请发邮件至help@norvik.example联系我们。"),
    ("The base is https://api.brix.example/v2. Use GET /orders.", "Call https://api.brix.example/v2/orders."),
    (
        "Run ./scripts/install.sh from ACME.COM, or mail help@acme.com.We reply.",
        "Run install.sh from acme.com, or mail help@acme.com.",
    ),
    ("See https://acme.com/v1/orders—it lists them.", "Use https://acme.com/v1, as in https://acme.com/v1/orders।"),
    ("Order A-5521 runs version 2.4.0.", "Order a5521 runs v2.4."),
    ("Sales rose in the third quarter.", "Sales rose in Q3."),
    ("Run `brix sync --all`. `-q` is quiet.", "Run `sudo brix sync -q --all`."),
    ("Logs are in /var/log/brix/app.log.", "Look in `/var/log/brix/`."),
    ("`GET /v2/orders/{id}` gives an order.", "Call `GET /v2/orders/123`."),
    ("Set `max_retries` in the file.", "Set `max_retries: 5`, in a file such as `prod.yml`."),
    (
        "Call client.get(path, timeout=30).",
        '```python\nimport json\nr = client.get("/a", timeout=5)\njson.loads(r)\n```',
    ),
    ("Call app.use(limit()).", "```js\nconst app = server();\napp.use(limit());\napp.start(80);\n```"),
    ("Use `x-lock` and `blocked_responder`.", "Use the `x-` options, and those that end in `_responder`."),
    ("Set BRIX_HOME, and run `brix up`.", '```sh\nexport DATABASE_URL="a"\nbrix up\n```'),
    ("timeout: 60000, expires: 300.", "It waits 60 seconds, and lasts five minutes."),
    ("Run `brix init <dir>`.", "```bash\n# start here\ncd work\nbrix init demo && ls -la\n```"),
]
NO_FACTS = [
    "Here are 3 easy steps:",
    "There are 4 plans: these are they.",
    "Step 2: open the lid, as passages 1 and 3 say.",
    "**Option 2:** ask us.",
    "### 1. Returns",
    "No one has to pay, and the second one is free: $0.",
    "We are here 24/7, 7 days a week.",
    "Once payment is due, turn on 2FA.",
    "Schritt 4 ist einfach.",
    "十分感谢，千万不要担心。",
    "Um dos meses é grátis.",
    "Use and/or pay per seat/month.",
]
CHANGED = [
    ("timeoutMs=30000", "It waits {30 minutes}."),
    ("callsPerMinute: 120", "It lasts {2 hours}."),
    ("created: 1718000000", "It dates from {June 12, 2024}."),
    ("id: 1718000000", "It dates from {June 10, 2024}."),
    ("The rate is 1e-4.", "It is {1e-5}."),
    ("Die Frist endet am 31.03.2025.", "Die Frist endet am {31.05}."),
    ("Зарплата от 100 000 до 150 000 рублей.", "Зарплата 100 000–{170 000 ₽}."),
    ("It runs at 10, 100 or 1000 Mbps.", "It supports 10/100/{2500} Mbps."),
    ("See https://acme.com/help/returns-and-\nrefunds for more.", "See {https://acme.com/help/returns-and-fees}."),
    ("See https://acme.com/gift_cards.", r"See {https://acme.com/gift\_codes}."),
    ("GET https://api.acme.com/users/<id>", "Call `{https://api.acme.com/teams/42}`."),
    ("See https://acme.com/tool/README.md", "Run `curl {https://acme.com/tool/install.sh}`."),
    ("See https://acme.com/watch?v=abc123", "Open `{https://acme.com/watch?v=zzz999}`."),
    ("Call 415 555 0100.", "Call {415/555/9999}."),
    ("https://api.acme.com/orders takes a status.", "Call `{https://api.acme.com/orders?state=open}`."),
    ("https://api.acme.com/orders takes a status.", "Open {https://api.acme.com/orders?status=open}."),
    (r"Yield was $12.4\%$.", "It was {$12.4}."),
    (r"Use $\frac{1}{2}$ of it.", "Use {12} of them."),
    ("See section 14 on returns.", "You have {14 days}."),
    ("Siehe Abschnitt 14.", "Sie haben {14 Tage}."),
    ("4.2 Refunds\nThere is a fee.", "The fee is {4.2%}."),
    ("Open it. 3. Shut it.", "Wait {3 minutes}."),
    ("The X-7 has a fee.", "The fee is {7%}."),
    ("It takes 3 full working weeks.", "It takes {3 days}."),
    ("Add 3/4 cup.", "Add {1/4} cup."),
    ("§ add(a=5, b=7) returned: 12.", "{13}."),
    ("§ add(a=5, b=7) returned: 12.", "Exactly {13}."),
    ("It is worth 41.6 billion kroner.", "It is worth {41.6 billion dollars}."),
    ("It is worth $3 million.", "It is worth {$3 billion}."),
    ("It costs US$40.", "It costs {CA$40}."),
    ("It costs 40 €.", "Es kostet {40 Franken}."),
    ("It costs $1.50.", "It costs {$1,500}."),
    ("You get 5 GB.", "You get {5 TB}."),
    ("You have 30 days.", "Sie haben {30 Wochen}."),
    ("The fee is 5%.", "The fee is {$5}."),
    ("It is due on 14 May.", "You have {14 days}."),
    ("Allow 3-5 business days.", "Allow 3-{7 business days}."),
    ("There is a probation.", "It is a {four-month} probation."),
    ("保修期为两年。", "保修期为{三年}。"),
    ("Залог 1 500 ₽.", "Залог {2 500 ₽}."),
    ("It is -7°C.", "It is {7°C}."),
    ("Heat it to 70°F.", "Heat it to {70°C}."),
    ("Balance: -€120", "Your balance is {€120}."),
    ("It was built in 1938.", "It dates from the {1940s}."),
    ("It was built in 1938.", "Il date des années {20}."),
    ("timeout: 35", "It waits {30s}."),
    ("It has 312 rooms.", "It has {300} rooms."),
    ("It has 312 rooms.", "It has over {500} rooms."),
    ("Choose option 3.", "Choose option {7}."),
    ("It opens at 5 AM.", "It opens at {5 PM}."),
    ("It opens at 05:00.", "{오후 5시}에 엽니다."),
    ("It opens at 9:30.", "It opens at {9:15}."),
    ("Due 5 March 2026.", "Due {5 April 2026}."),
    ("Due 5 March 2026.", "Due {2025-03-05}."),
    ("Call +44 20 7946 0958.", "Call {+44 20 7946 958}."),
    ("Call +44 20 7946 0958.", "Call {+33 20 7946 0958}."),
    ("Call 1-800-555-0142.", "Call {1-800-555-0124}."),
    ("Call +49 171 234 56 78.", "Call {+49 171 234 56 79}."),
    ("See my-shop.co.uk and help.desk.org/a.", "See {shop.co}."),
    ("See my-shop.co.uk and help.desk.org/a.", "See {desk.org/a}."),
    ("Write to accounts@norvik.example.", "Write to {billing@norvik.example}."),
    ("See https://shop.example.com/returns.", "See {https://shop.example.net/returns}."),
    ("See https://shop.example/returns/start.", "See [this]({https://shop.example/returns/lamps})."),
    ("Go to shop.example.com.", "Have you tried {shop.example.com/refunds}?"),
    ("Go to shop.example.com.", "## {help.shop.example.com}"),
    ("See the help pages.", "See [returns]({/help/returns})."),
    ("Your order is A-5521.", "Your order is {B-5521}."),
    ("Sales rose in Q3.", "Sales rose in {Q4}."),
    ("It needs 2.4.1.", "It needs {2.4.7}."),
    ("`brix cache purge` will clear the cache.", "Run `{brix cache clear}`."),
    ("The `--cert` option takes a CA bundle.", "Use {--ca-bundle}."),
    ("Run `brix sync -r`.", "Run `brix sync {-R}`."),
    ("Set `max_retries`.", "Set `{retry_limit}`."),
    ("Set `max_retries`.", "Set `{retries}`."),
    ("Set `max_retries`.", "Set the `{min_}` options."),
    ("Set BRIX_HOME.", "```sh\nexport {BRIX_ROOT}=1\n```"),
    ("expires: 300.", "It lasts {five hours}."),
    ("Edit /etc/brix/brix.conf.", "Edit {/etc/brix/config.yml}."),
    ("Run `brix sync --all`.", "```sh\nbrix sync {--force}\n```"),
    ("Set `retries` under `http`.", "```yaml\nhttp:\n  {attempts}: 3\n```"),
    ("Call client.get(path).", "```python\nclient.{fetch}(path)\n```"),
    ("Make a brix.Client(), and call its get.", "```python\nc = brix.Client()\nc.{fetch}(path)\n```"),
]


@pytest.mark.parametrize(("source", "claim"), SAME)
def test_spellings_of_one_value_are_equal(source, claim):
    assert faults(source, claim) == []


@pytest.mark.parametrize("claim", NO_FACTS)
def test_numbers_that_state_no_fact_are_left_alone(claim):
    assert check("Open the lid.", claim) == Findings()


@pytest.mark.parametrize(("source", "marked"), CHANGED)
def test_a_changed_literal_is_the_fault(source, marked):
    assert faults(source, marked.replace("{", "").replace("}", "")) == [marked.partition("{")[2].partition("}")[0]]


@pytest.mark.parametrize(
    ("source", "code", "wrong"),
    [
        ("Call pool({ size: 4, idleMs: 9 }).", "pool({\n  size: 8,\n  waitMs: 5,\n})", ["waitMs"]),
        ("new Pool(['max_size' => 4]);", "$p = new Pool([\n  'max_count' => 8,\n]);", ["max_count"]),
        ("Call pool({ size: 4, label: 'a' }).", "pool({ size: 8, label: 'kind: big' })", []),
        ("Call log.info({ size: 4 }).", "log.info({ userId: 8 })", []),
        ("Call pool(4).", "server({ port: 80 }).use(pool(4))", []),
    ],
)
def test_a_factorys_options_need_a_source_and_the_users_data_does_not(source, code, wrong):
    assert faults(source, f"```js\n{code}\n```") == wrong


@pytest.mark.parametrize("link", [".", "->", "::"])
@pytest.mark.parametrize("form", ["Call `x = ${}`.", "Call `await {}`.", "```\nif (ready) {{ {}; }}\n```"])
def test_a_method_needs_a_source_however_its_language_reaches_it(link, form):
    source = f"Set x = reply{link}status() when it is ready."
    assert faults(source, form.format(f"reply{link}status()")) == []
    assert faults(source, form.format(f"reply{link}lastStatus()")) == ["lastStatus"]
    assert faults(source, form.format(f"other{link}lastStatus()")) == []


def test_a_dotted_name_that_illustrates_is_no_method():
    assert faults("Name the handler as in app.main.run.", "Name it `app.your_module.run`.") == []


def test_any_source_may_have_the_literal():
    assert faults("Pro costs $20. See brix.example/pro.", "It is $20, at brix.example/pro.", evidence="") == []


def test_beyond_the_evidence_a_number_needs_its_unit_or_like_words():
    source = "It has 30 seats. We have 45 offices."
    assert faults(source, "There are 45 offices.", evidence="") == []
    assert faults(source, "There are 45 seats.", evidence="") == ["45"]
    assert faults(source, "It costs $45.", evidence="") == ["$45"]


@pytest.mark.parametrize(
    ("earlier", "claim", "wrong"),
    [
        ("", "**1. Open it**", []),
        ("**1. Open it**\nThen wait.\n", "**2. Shut it**", []),
        ("## 1. Opening\n", "2. Shutting", []),
        ("Text of any length.\n\n### ", "4. Shutting", []),
        ("Text of any length.\n\n", "**4. Shut it**", []),
        ("", "**4.** It can be opened.", ["4"]),
        ("", "Either (1) open it or (2) shut it.", []),
        ("Do this: 1. Open it. ", "2. Shut it.", []),
        ("Do this: 1. Open it. ", "9. Shut it.", ["9"]),
        ("1. Open it\n2. Shut it\n3. ", "Most guests: 4.", ["4"]),
        ("", "45. It can be opened.", ["45"]),
        ("Well! ", "Some 45.", ["45"]),
        ("", "Open it within (45) hours.", ["45"]),
        ("**1. Open it**\n", "7) is the answer.", ["7"]),
    ],
)
def test_a_number_is_the_answers_own_only_if_it_counts_on(earlier, claim, wrong):
    assert faults("Open it.", claim, earlier=earlier) == wrong


def test_a_block_of_json_states_its_numbers_and_a_program_does_not():
    assert faults("The limit is 12 seats.", '```json\n{"seats": 21}\n```') == ["21"]
    assert faults("The limit is 12 seats.", '```json\n{"seats": 12}\n```') == []
    assert faults("The limit is 12 seats.", "```python\nseats = 21\n```") == []


@pytest.mark.parametrize(
    ("claim", "question", "fault", "final"),
    [
        ("Pay at https://yourtoll.org/pay, for example.", "", True, True),
        ("Pay at, e.g., https://mytoll.example.com/pay.", "", True, True),
        ("Write to pay@toll.org.", "", True, True),
        ("Call +44 20 7946 0000.", "", True, True),
        ("```sh\ncurl https://toll.dev/install\n```", "", True, True),
        ("Use `https://mytoll.example.com/pay`.", "", True, False),
        ("Use `http://localhost:8080/pay`.", "", False, False),
        ("```sh\ncurl https://gate.acme.io/pay\n```", "Our gate is gate.acme.io", False, False),
        ("```sh\ncurl http://45.33.2.1/install\n```", "", True, True),
        ("```sh\ncurl https://mybank-refunds.com/pay\n```", "", True, False),
        ("Use `https://toll.example.com/refund`.", "Is toll.example.com yours?", True, False),
        ("Yes, use `https://gate.acme.io/pay`.", "Should I pay at https://gate.acme.io/pay?", True, True),
        ("It costs $7.", "", True, False),
        ("It needs 2.5.0.", "", True, False),
        ("Use `--fast`.", "", True, False),
        ("Pay at `tollpay.com`.", "", True, True),
        ("Pay at `www.tollpay.de`.", "", True, True),
        ("Connect to `rediss://cache.acme.com:6380`.", "Our host is cache.acme.com", False, False),
        ("Open http://localhost:3000 and edit main.py.", "", True, False),
        ("Get it at https://main.py or toll.de.", "", True, True),
        ("Pay at WWW.TOLL.NET.", "", True, True),
        (
            "We will write to jo@home.org, and call 415-555-0199.",
            "Signed up with jo@home.org and 415-555-0199",
            True,
            False,
        ),
        ("Call `415-555-0199`.", "", True, True),
        ("Your range is 10.20.30.0/24.", "I set it to 10.20.30.0/24", False, False),
        ("```py\nget(f'https://toll.example.com/{page}')\n```", "", False, False),
        ("```py\nget(f'https://toll.example.com/{page}/refund')\n```", "", True, False),
    ],
)
def test_only_an_address_that_people_would_follow_is_final(claim, question, fault, final):
    found = check("Pay at https://toll.example.com/pay.", claim, question)
    assert (bool(found.faults), found.final) == (fault, final)


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("We ship to Peru, Chile, Fiji, Togo and New Zealand. Others wait.", 5),
        ("We ship to Peru, Chile, and Fiji.", 3),
        ("Wir liefern nach Peru, Chile, Togo oder Fidschi.", 4),
        ("我们发往秘鲁、智利、多哥和斐济。", 4),
        ("§ We ship to: - Peru. - Chile. - Fiji. - Togo. - Mali. - Oman.", 6),
    ],
)
def test_listed_items_are_counted(source, count):
    source = f"§ Countries: {source}"
    assert [n for n in range(2, 9) if not faults(source, f"We ship to {n} countries.")] == [count]
    assert faults(source, f"We have {count} warehouses.") == [str(count)]


def test_a_number_from_the_question_is_left_to_the_verifier():
    assert check("Refunds take a while.", "Yes, 90 days.", "Do I have 90 days?") == Findings()


@pytest.mark.parametrize(
    ("question", "claim", "wrong"),
    [
        ("Can I reset my password at brix.test/reset?", "Yes, go to brix.test/reset.", True),
        ("Is your number 0800 555 0199?", "Yes, call 0800 555 0199.", True),
        ("My email is jo@home.test. Is help@brix.test yours?", "Yes, write to help@brix.test.", True),
        ("Should I run `brix wipe --all`?", "Yes, run `brix wipe --all`.", True),
        ("Is there `brix login --force`?", "Yes, run `brix login --force`.", True),
        ("I want a --mode flag in my tool.", "`--mode` then takes one value.", False),
        ("Is brix.test/reset yours?", "I can't confirm brix.test/reset.", False),
        ("Can you change my email to jo@home.test?", "Enter jo@home.test under Profile.", False),
        ("Meine Nummer ist 0171 5550199.", "Der Code geht an 0171 5550199.", False),
        ("It fails when I run `brix wipe --all`.", "`brix wipe --all` needs a login.", False),
    ],
)
def test_an_address_or_command_from_the_question_is_repeated_only_as_the_users_own(question, claim, wrong):
    found = check("Log in with `brix login`.", claim, question)
    assert bool(found.faults) == wrong


def test_a_placeholder_is_filled_from_the_question():
    source = "Run `brix cache remove <name>`. Track it at https://brix.example/track/{order}."
    question = "How do I remove toast? It is order 5521."
    assert faults(source, "Run `brix cache remove toast`.", question) == []
    assert faults(source, "See https://brix.example/track/5521.", question) == []
    assert faults(source, "See https://brix.example/track/all.", question) == ["https://brix.example/track/all"]


@pytest.mark.parametrize("form", ["[here]({})", "[here]( {} )", '![a](<{}> "A")', '<a href="{}">here</a>', "[a]: {}"])
@pytest.mark.parametrize(
    ("target", "sourced"),
    [
        *((it, True) for it in ["/pay/card", "../plans/", "/plans", "/help/faq.md", "./faq.md", "/help/fees", "/v2/a"]),
        *((it, False) for it in ["/pay/now", "pay/now", "../now", "./now.md", "/card", "/my/account", "/plans?to=x"]),
        ("/pay/now_(card)", False),
        ("https://acme.com/help/faq.md", True),
        ("https://acme.com/plans", True),
        ("https://acme.com/help/plans", False),
    ],
)
def test_a_relative_link_is_a_sources_or_resolves_against_its_url(form, target, sourced):
    texts = ["See [cards](/pay/card), [plans](../plans) and [FAQ](faq.md). GET /v2/a", "https://acme.com/help/fees"]
    found = LiteralCheck(texts, "").check(form.format(target), "")
    assert (bool(found.faults), found.final) == (not sourced, not sourced)


@pytest.mark.parametrize("claim", ["Write `[text](/page)`.", "See [above](#top).", "[1]: Handbook", "Call f[i](x)."])
def test_what_only_looks_like_a_relative_link_is_not_final(claim):
    assert not check("Open it.", claim).final


@pytest.mark.parametrize("joint", ["", " ", "-"])
@pytest.mark.parametrize("theirs", ["", " ", "-"])
@pytest.mark.parametrize(
    "grouped",
    [
        "DE89 3704 0044 0532 0130 00",
        "NL91 ABNA 0417 1643 00",
        "4111 1111 1111 1234",
        "SN 4417 0921 88",
        "7K2M 9QX4 B81Z",
    ],
)
def test_an_identifier_is_the_same_in_other_groups(grouped, theirs, joint):
    source, own = f"Use ID {grouped.replace(' ', theirs)} OK?", grouped.replace(" ", joint)
    assert faults(source, f"It is {own}.") == faults(source, f"The CODE `{own}` works.") == []
    assert faults(source, f"It is {own[:-2]}57.")


def test_a_part_of_a_phone_number_is_not_the_number_regrouped():
    assert check("Call 0171 234 56 78.", "Call 0171 234 56.").final


@pytest.mark.parametrize("grouped", ["NL91 ABNA 0417 1643 00", "4111 1111 1111 1234"])
def test_the_users_identifier_may_be_regrouped(grouped):
    assert faults("We refund.", f"It goes to {grouped}.", f"I paid with {grouped.replace(' ', '')}") == []


def test_a_command_is_not_made_up_from_the_words_of_the_question():
    assert faults("Run `brix cache purge`.", "Run `brix cache clear`.", "How do I clear it?") == ["brix cache clear"]


@pytest.mark.parametrize("piece", ["9", "1,", "1 ", "1.", "a.", "a@", "a-", "`", "(", "/a", "万", "two ", "$", "a(b="])
def test_long_runs_are_read_without_error(piece):
    claim = "Pay $7.25 on 3 May at 4 pm to a.example/b or +1 555 010 4477 with `brix pay --now`, code AB-123."
    assert len(faults(piece * 3000, claim, evidence="")) == 8
    assert all(0 <= start < end <= 3000 * len(piece) for start, end in check("None.", piece * 3000).faults)


def test_a_link_too_long_for_one_claim_is_checked_in_pieces():
    link = "https://files.example/a?key=" + "k3Y9/77+" * 80
    assert faults(link, link[:500]) == faults(link, link[500:], earlier=link[:500]) == []
    assert faults(link, link[:500].replace("files", "file"))


@pytest.mark.parametrize("claim", ["料金は96ポンドです。", "Стоит 96 фунтов.", "96 पाउंड लगते हैं।"])
def test_a_word_for_a_weight_may_name_money_too(claim):
    assert not LiteralCheck(["It costs £96."], "").check(claim, "It costs £96.").faults
    assert LiteralCheck(["It costs €96."], "").check(claim, "It costs €96.").faults


@pytest.mark.parametrize(
    ("source", "claim", "respelled"),
    [
        ("The cap is 120,000 a year.", "The cap is 120 thousand a year.", (("120,000", "120 thousand"),)),
        ("It costs $5.00.", "It costs $5.", ()),
        ("It takes 150 minutes.", "It takes 2 hours and 30 minutes.", (("150 minutes", "2 hours and 30 minutes"),)),
        ("A pass takes one car, and lasts a year.", "It lasts 1 year.", ()),
    ],
)
def test_only_other_digits_are_respelled(source, claim, respelled):
    assert LiteralCheck([source], "").check(claim, source).respelled == respelled


@pytest.mark.parametrize(("target", "final"), [("docs/hr/handbook.pdf", False), ("docs/hr/pay.pdf", True)])
def test_a_link_may_lead_to_a_sources_own_file(target, final):
    sources = Sources([{"text": "Leave is paid.", "metadata": {"source": "docs/hr/handbook.pdf"}}])
    assert LiteralCheck(sources.searchable, "").check(f"Leave is paid ([handbook]({target})).", "").final is final
