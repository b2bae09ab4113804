// The report's sections, drawn from the runs' JSON.

const runs = JSON.parse(document.getElementById('runs').textContent);
const PALETTE = ['#2f74d0', '#e8710a', '#1e9e6a', '#d1436c', '#8b5fd6', '#12a4b8', '#b8960c',
                 '#8d6e63', '#7cb342', '#78869c', '#1b3f8f', '#e07be0'];
const isSingle = runs.length === 1;
const colourOf = index => PALETTE[index % PALETTE.length];
const isCommon = read => distinct(runs.map(run => JSON.stringify(read(run)))).length === 1;
const labelled = runs.map((run, index) => ({
    run, label: run.name || `run ${index + 1}`, colour: colourOf(index),
    isCharted: index < PALETTE.length,
}));

function heading() {
    const [run] = runs, {name, hosts, switches, links} = run.topology;
    const keys = distinct(['link', 'rate', 'delay', 'mtu', 'cc', 'pfc', 'recovery', ...run.given]);
    const common = keys.filter(key => key !== 'topology' && key !== 'flows' && run.settings[key] &&
                                      isCommon(r => r.settings[key]));
    const title = [isCommon(r => r.scenario) && run.scenario, isSingle && run.name].filter(Boolean);
    document.title = title.join(': ') || 'Fabric simulation';
    const about = [
        !isSingle && plural(runs.length, 'run', 'runs'),
        isCommon(r => r.topology) && `${name}: ${plural(hosts, 'host', 'hosts')}, ` +
            `${plural(switches, 'switch', 'switches')}, ${plural(links, 'link', 'links')}`,
        run.flows > 0 && isCommon(r => [r.workload, r.flows]) &&
            `${run.workload}: ${plural(run.flows, 'flow', 'flows')}`,
    ];
    return [html('h1', document.title), html('p.faint', about.filter(Boolean).join('  ·  ')),
            html('div.chips', common.map(key => html('span', `${key} = ${run.settings[key]}`)))];
}

function failure({run, label}) {
    const missing = plural(run.flows - run.flows_completed, 'flow', 'flows'), {deadlock} = run;
    const example = flow => html('li', `flow ${flow.flow}${flow.name && ` (${flow.name})`}, ` +
        `${flow.source} → ${flow.destination}: ` +
        `${bytes(flow.delivered_bytes)} of ${bytes(flow.bytes)} arrived`);
    const step = port => html('li', `${port.node} port ${port.port} → ${port.peer}, ` +
                                    `lane ${port.lane}`);
    const rest = (all, listed) =>
        all > listed.length && html('p.faint', `and ${count(all - listed.length)} more`);
    return html('div.card.alarm',
        html('h3', `${isSingle ? '' : `${label}: `}${missing} did not complete`),
        run.unfinished.map(cause => [
            html('div', `${plural(cause.flows, 'flow', 'flows')}: ${cause.explanation}.`),
            html('ul.faint', cause.examples.map(example)), rest(cause.flows, cause.examples)]),
        deadlock && [html('div', `Deadlock, found at ${time(deadlock.found_us)}. ` +
                                 `Each of these ${deadlock.length} queues waits for the next:`),
                     html('ol', deadlock.cycle.map(step)), rest(deadlock.length, deadlock.cycle)]);
}

function failures() {
    const cards = labelled.filter(({run}) => run.flows_completed < run.flows).map(failure);
    return cards.length <= 3 ? cards : html('details.card.alarm',
        html('summary', `${cards.length} runs have flows that did not complete`), cards);
}

const ifCompleted = read => item => item.flows_completed ? read(item) : null;
const FLOW_FIGURES = [
    ['Goodput', item => item.flows ? item.goodput_gbps : null, rate],
    ['Median completion', ifCompleted(item => item.fct_us.p50), time],
    ['p99 completion', ifCompleted(item => item.fct_us.p99), time],
    ['p99 slowdown', ifCompleted(item => item.slowdown.p99), ratio],
];
const RUN_FIGURES = [
    ...FLOW_FIGURES,
    ['Time', run => run.duration_us, time],
    ['Bus bandwidth', run => run.collectives[0]?.bus_gbps ?? null, rate],
    ['Max queue', run => run.deepest_queue_bytes.max, bytes],
    ['Pauses', run => run.pause_frames, count],
    ['Drops', run => run.drops, count],
    ['Resent', run => run.retransmissions, count],
].filter(([, read]) => runs.some(run => read(run) !== null));

const ofPart = (part, columns) =>
    columns.map(([title, read, format]) => [title, row => read(row[part]), format]);

function completed(item) {
    const isWhole = item.flows_completed === item.flows;
    return isWhole ? count(item.flows)
                   : html('span.failed', `${count(item.flows_completed)}/${count(item.flows)}`);
}

function tiles(run) {
    const tile = (title, value) =>
        html('div.card', html('span.faint', title), html('strong', value));
    return html('div.tiles', run.flows > 0 && tile('Flows completed', completed(run)),
                RUN_FIGURES.map(([title, read, format]) => tile(title, format(read(run)))));
}

function comparison(onChoice) {
    const name = entry => {
        const box = Object.assign(html('input'), {type: 'checkbox', checked: entry.isCharted});
        box.style.accentColor = entry.colour;
        box.onchange = () => {
            entry.isCharted = box.checked;
            onChoice();
        };
        return html('label', box, entry.label);
    };
    const flows = ['Flows', ({run}) => run.flows_completed, (_, {run}) => completed(run)];
    return card('Side by side', 'Tick the runs to chart. Click a heading to sort.',
                table(labelled, [['Run', name], flows, ...ofPart('run', RUN_FIGURES)]));
}

// The runs of a sweep are named "OTHERS, KEY=VALUE".
function sweep() {
    const parts = runs.map(run => /^(?:(.*), )?([^\s=,]+)=(.*)$/.exec(run.name));
    if (parts.includes(null) || distinct(parts.map(part => part[2])).length > 1)
        return null;
    const key = parts[0][2], values = distinct(parts.map(part => part[3]));
    const families = distinct(parts.map(part => part[1]));
    const draw = choice => {
        const [title, read, format] = RUN_FIGURES[choice];
        if (!values.every(value => /^\d/.test(value)) && families.length === 1)
            return barPlot(title, values, [{label: title, data: runs.map(read),
                                            backgroundColor: labelled.map(e => e.colour)}], format);
        const lines = families.map((family, index) => ({
            label: family ?? title, colour: colourOf(index),
            points: parts.flatMap((part, at) => part[1] === family && read(runs[at]) !== null
                ? [{x: values.indexOf(part[3]), y: read(runs[at])}] : []),
        }));
        const x = at => values[at];
        return linePlot(title, lines, x, format, {marked: true, xScale: {
            max: values.length - 1, ticks: {callback: x, precision: 0, maxTicksLimit: 16}}});
    };
    return values.length > 1 &&
        card(`By ${key}`, '', chooser(RUN_FIGURES.map(([title]) => title), draw));
}

function itemTable(title, hint, key, columns) {
    const rows = labelled.flatMap(({run, label}) => run[key].map(item => ({label, item})));
    return rows.length > 0 && card(title, hint, table(rows, [
        ...isSingle ? [] : [['Run', row => row.label]], ...ofPart('item', columns)]));
}

const itemTables = () => [
    itemTable('Collectives', 'Bandwidths as nccl-tests defines them.', 'collectives', [
        ['Kind', item => `${item.kind} of ${bytes(item.bytes)} on ${count(item.ranks)} ranks`],
        ['Completed', item => item.completed, count], ['Mean time', item => item.time_us, time],
        ['Algorithm bandwidth', item => item.algorithm_gbps, rate],
        ['Bus bandwidth', item => item.bus_gbps,
         gbps => `${rate(gbps)} (${digits(gbps / 8)} GB/s)`],
    ]),
    itemTable('Flows by name', 'Goodput is from their first start to their last end.', 'groups', [
        ['Name', item => item.name || '(others)'],
        ['Flows', item => item.flows_completed, (_, row) => completed(row.item)], ...FLOW_FIGURES]),
];

function slowdownCard(charted) {
    const hint = 'Completion time over that of the same flow alone';
    if (charted.every(({run}) => run.by_size.length < 4)) {
        const parts = [['fastest', 'min', '#b5cdf0'], ['median', 'p50', '#6c9de4'],
                       ['p99', 'p99', '#2a62b5']].map(([label, key, backgroundColor]) => (
            {label, backgroundColor, data: charted.map(({run}) => run.slowdown[key])}));
        return card('Slowdown', `${hint}.`,
                    barPlot('Slowdown', charted.map(entry => entry.label), parts, ratio));
    }
    const draw = choice => linePlot('Slowdown by size', charted.map(entry => ({
        ...entry, points: entry.run.by_size.map(
            bucket => ({x: bucket.up_to_bytes, y: bucket.slowdown[['p99', 'p50'][choice]]})),
    })), bytes, ratio, {logX: true, logY: true, marked: true});
    return card('Slowdown by size', `${hint}.`, chooser(['p99', 'Median'], draw));
}

function completionSection(entries) {
    const charted = entries.filter(({run}) => run.flows_completed);
    const lines = charted.map(entry => ({...entry, points: entry.run.fct_percentiles_us.map(
        (x, at, all) => ({x, y: at / (all.length - 1)}))}));
    const parts = [['wire', '#2f74d0'], ['host', '#1e9e6a'], ['queueing', '#f0be3c'],
                   ['retransmission', '#d1436c']].map(([label, backgroundColor]) => (
        {label, backgroundColor, data: charted.map(({run}) => run.latency_us[label])}));
    return charted.length > 0 && [
        html('h2', 'Completion'),
        html('div.grid',
             lineCard('Completion times', 'The share of completed flows that took no longer.',
                      lines, time, percent, {logX: true}),
             slowdownCard(charted)),
        card('Where the time goes', 'Of the mean flow. Queueing includes pauses and rate limits.',
             barPlot('Where the time goes', charted.map(entry => entry.label), parts, time, true))];
}

function timeSection(charted) {
    const lines = (key, isRate) => charted.map(({run: {series}, label, colour}) => ({
        label, colour, series,
        values: series[key].map(value => isRate ? 1000 * value / series.interval_us : value)}));
    const perMs = value => value ? `${value < 1000 ? digits(value) : count(value)}/ms` : '0';
    const shares = ({run: {series}, label}) => timeCard(
        isSingle ? 'Goodput of each' : `Goodput of each: ${label}`, 'By flow, or by priority.',
        series.shares.map((share, at) => (
            {label: share.name, colour: colourOf(at), series, values: share.goodput_gbps})), rate);
    return [html('h2', 'Over time'), html('div.grid',
        timeCard('Goodput', 'Payload that arrived in order.', lines('goodput_gbps'), rate),
        timeCard('Deepest queue', 'The peak at any port.', lines('deepest_queue_bytes'), bytes),
        timeCard('Ports stopped', 'Paused, or out of credits.', lines('stopped_ports'), digits),
        timeCard('Pause frames', 'Sent by PFC.', lines('pause_frames', true), perMs),
        timeCard('Marks', 'ECN, or FECN.', lines('marks', true), perMs),
        timeCard('Drops', 'For any cause.', lines('drops', true), perMs),
        timeCard('Retransmissions', 'Packets sent again.', lines('retransmissions', true), perMs),
        charted.map(shares))];
}

function linkSection() {
    let measure = runs[0].deadlock ? 1 : 0;
    const draw = choice => [
        card('Map', 'Hosts are at the bottom. Point at a link for its figures.',
             chooser(MAP_MEASURES.map(([title]) => title),
                     at => drawMap(runs[choice].map, MAP_MEASURES[measure = at]), measure)),
        card('The hottest', 'Each is one direction of a link, and the queue that feeds it.',
             table(runs[choice].hot_ports, [
                 ['Link', port => `${port.node} → ${port.peer}`],
                 ['Utilisation', port => port.utilisation, percent],
                 ['Time stopped', port => port.stopped, percent],
                 ['Mean queue', port => port.mean_queue_bytes, bytes],
                 ['Peak queue', port => port.peak_queue_bytes, bytes],
                 ['Marks', port => port.marks, count], ['Drops', port => port.drops, count]]))];
    return [html('h2', 'Hot links'), chooser(labelled.map(entry => entry.label), draw)];
}

function settingSection(charted) {
    const keys = distinct(charted.flatMap(({run}) => Object.keys(run.settings)));
    const differing = keys.filter(key => !isCommon(run => run.settings[key]));
    const of = ({run, label}) => [isSingle ? 'Value' : label, key => run.settings[key] ?? '–'];
    const list = rows => table(rows, [['Key', key => key], ...charted.map(of)]);
    const notes = distinct(runs.flatMap(run => run.notes));
    return [
        html('h2', 'Settings'),
        notes.length > 0 && card('Notes', '', html('ul', notes.map(note => html('li', note)))),
        differing.length > 0 && html('details.card', html('summary', 'Those that differ'),
                                     list(differing)),
        html('details.card', html('summary', 'All of them'), list(keys))];
}

const ofCharted = draw => redrawn(() => draw(labelled.filter(entry => entry.isCharted)));
const charts = ofCharted(charted => [completionSection(charted), timeSection(charted)]);
const settings = ofCharted(settingSection);

filled(document.querySelector('main'), [
    heading(), failures(),
    isSingle ? tiles(runs[0]) : comparison(() => [charts, settings].forEach(part => part.redraw())),
    sweep(), itemTables(), charts, linkSection(), settings]);
